// A real OpenID provider on loopback. Arguments: the folder of its package, and a port.
// POST /control sets its people and its client, changes its key, or has it falsify its answers.
// POST /people changes only its people, so that the tokens that it has issued stay.

const { generateKeyPairSync, randomUUID, sign } = require("node:crypto");
const { createServer } = require("node:http");
const { json } = require("node:stream/consumers");
const { pathToFileURL } = require("node:url");

const [folder, port] = process.argv.slice(2);
const newKey = () => ({ kid: randomUUID(), ...generateKeyPairSync("rsa", { modulusLength: 2048 }) });
const encoded = (value) => Buffer.from(JSON.stringify(value)).toString("base64url");
const keys = [newKey()];
let given, provider;

function falsified(token) {
  const [header, claims] = token.split(".", 2).map((part) => JSON.parse(Buffer.from(part, "base64url")));
  const key = given.withdrawn_key ? keys.at(-2) : keys.at(-1);
  const text = `${encoded({ ...header, kid: key.kid, ...given.header })}.${encoded({ ...claims, ...given.claims })}`;
  const signature = sign("sha256", Buffer.from(text), key.privateKey).toString("base64url");
  return `${text}.${given.header?.alg === "none" ? "" : signature}`;
}

async function configure() {
  const { default: Provider } = await import(pathToFileURL(require.resolve("oidc-provider", { paths: [folder] })));
  if (given.new_key) keys.push(newKey());
  const { kid, privateKey } = keys.at(-1);
  provider = new Provider(`http://localhost:${port}`, {
    clients: [given.client],
    clientAuthMethods: [given.client.token_endpoint_auth_method],
    jwks: { keys: [{ kid, ...privateKey.export({ format: "jwk" }) }] },
    cookies: { keys: ["only for the tests"] },
    pkce: { required: () => true },
    conformIdTokenClaims: !given.in_id_token, // If it conforms, only the user info has them.
    claims: { email: ["email", "email_verified"], profile: ["preferred_username"], groups: given.group_claims },
    features: { devInteractions: { enabled: false } },
    issueRefreshToken: (_, client) => client.grantTypeAllowed("refresh_token"),
    rotateRefreshToken: true,
    findAccount: (_, accountId) =>
      given.people[accountId] && { accountId, claims: () => ({ sub: accountId, ...given.people[accountId] }) },
  });
  provider.use(async (context, next) => {
    await next();
    const isFalse = given.claims || given.header || given.withdrawn_key;
    if (isFalse && context.body?.id_token) context.body.id_token = falsified(context.body.id_token);
    const back = context.response.get("location");
    if (given.state && back?.includes("/sign-in/callback?")) {
      context.set("location", back.replace(/state=[^&]*/, `state=${encodeURIComponent(given.state)}`));
    }
  });
}

async function interact(request, response, accountId) {
  const { params } = await provider.interactionDetails(request, response);
  if (accountId === null) {
    response.setHeader("content-type", "text/html");
    return response.end('<link rel="icon" href="data:,"><form><input name="who" aria-label="Who"></form>');
  }
  if (!given.people[accountId]) return provider.interactionFinished(request, response, { error: "access_denied" });
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  return provider.interactionFinished(request, response, { login: { accountId }, consent: { grantId: await grant.save() } });
}

createServer(async (request, response) => {
  const { pathname, searchParams } = new URL(request.url, "http://localhost");
  if (pathname === "/people") {
    given.people = await json(request);
    return response.end();
  }
  if (pathname === "/control") {
    given = await json(request);
    await configure();
    return response.end();
  }
  if (pathname.startsWith("/interaction/")) return interact(request, response, searchParams.get("who"));
  return provider.callback()(request, response);
}).listen(port, "127.0.0.1");
