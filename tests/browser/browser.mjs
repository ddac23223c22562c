// The system's browser, which can reach loopback alone. BATCHVAULT_BROWSER=firefox takes Firefox.

import { execFileSync } from "node:child_process";
import { chromium, firefox } from "playwright-core";

export const isFirefox = process.env.BATCHVAULT_BROWSER === "firefox";

const which = (name) => execFileSync("which", [name], { encoding: "utf8" }).trim();

// playwright-core stays at 1.64: later ones send a command that Firefox ESR 153 does not have.
export const browser = await (isFirefox
  ? firefox.launch({
      channel: "moz-firefox",
      executablePath: which("firefox-esr"),
      firefoxUserPrefs: {
        "network.dns.disabled": true,
        "app.update.enabled": false,
        "datareporting.policy.dataSubmissionEnabled": false,
        "toolkit.telemetry.enabled": false,
      },
    })
  : chromium.launch({
      executablePath: which("chromium"),
      chromiumSandbox: process.getuid() !== 0,
      args: ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE 127.0.0.2"],
    }));
