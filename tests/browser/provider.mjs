// The certified provider `oidc-provider`, at BATCHVAULT_OIDC_ISSUER. Whoever types `subject:group,group` is signed in.

import { generateKeyPairSync } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { after } from "node:test";
import Provider from "oidc-provider";

const { BATCHVAULT_URL: archive, BATCHVAULT_OIDC_ISSUER: issuer, BATCHVAULT_OIDC_CLIENT_SECRET: secret } = process.env;
const groupsOf = new Map();

const provider = new Provider(issuer, {
  clients: [
    {
      client_id: "archive",
      client_secret: secret,
      redirect_uris: [`${archive}/v1/session/callback`],
      grant_types: ["authorization_code", "client_credentials"],
    },
  ],
  jwks: { keys: [generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ format: "jwk" })] },
  pkce: { required: () => true },
  claims: { profile: ["name"], groups: ["groups"] },
  findAccount: (_, sub) => ({
    accountId: sub,
    claims: () => ({ sub, name: `Adjuster ${sub}`, groups: groupsOf.get(sub) }),
  }),
  extraTokenClaims: (_, token) => (token.kind === "ClientCredentials" ? { groups: ["adjusters"] } : undefined),
  features: {
    devInteractions: { enabled: false },
    clientCredentials: { enabled: true },
    resourceIndicators: { getResourceServerInfo: () => ({ scope: "", audience: "archive", accessTokenFormat: "jwt" }) },
  },
});

async function interact(request, response) {
  const { params } = await provider.interactionDetails(request, response);
  const typed = new URL(request.url, issuer).searchParams.get("who");
  if (typed === null) {
    response.setHeader("content-type", "text/html");
    return response.end(`<form><input name="who" aria-label="Who"></form>`);
  }
  if (!typed) return provider.interactionFinished(request, response, { error: "access_denied" });
  const [accountId, groups] = typed.split(":");
  groupsOf.set(accountId, groups.split(","));
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  const result = { login: { accountId }, consent: { grantId: await grant.save() } };
  return provider.interactionFinished(request, response, result);
}

const answer = provider.callback();
const { hostname, port } = new URL(issuer);
const server = createServer((request, response) =>
  (request.url.startsWith("/interaction/") ? interact : answer)(request, response),
).listen(port, hostname);
await once(server, "listening");
after(() => server.close().closeAllConnections());
