// Posts files as a form with Node's fetch: URL FILE...
import { readFileSync } from "node:fs";

const [url, ...names] = process.argv.slice(2);
const body = new FormData();
body.append("owner", "张");
for (const name of names) body.append("file", new Blob([readFileSync(name)]), name);
const headers = { authorization: `Bearer ${process.env.BATCHVAULT_TOKEN}` };
const response = await fetch(url, { method: "POST", headers, body });
if (!response.ok) throw new Error(await response.text());
