// Signing in through the OIDC issuer: the code flow with PKCE. The registry redeems the code (`oidc_sign_in.py`).
//
// What a sign-in needs on its return stays in this tab's sessionStorage, so a reply can finish only the sign-in that
// this tab began, and only once.

import { Api } from "./data/api.js";

const PENDING_KEY = "cluster-registry.sign-in";
const registry = new Api();
const consoleUrl = () => location.origin + location.pathname;

/** Resolves to the issuer's URL, or to null if the registry has none. */
export const findIssuer = async () => (await registry.get("console/sign-in")).issuer;

/** Leaves the page. With `askAgain`, the issuer asks who is signing in even if it remembers. */
export async function goToIssuer({ askAgain }) {
  if (!isSecureContext) throw new Error("Signing in through the issuer needs the console's https address.");
  const { endpoint, clientId, scope } = await registry.get("console/sign-in/request");
  const pending = { state: randomText(), verifier: randomText(), page: location.hash };
  const parameters = {
    response_type: "code",
    client_id: clientId,
    scope,
    redirect_uri: consoleUrl(),
    state: pending.state,
    nonce: await digest(`nonce.${pending.verifier}`),
    code_challenge: await digest(pending.verifier),
    code_challenge_method: "S256",
    ...(askAgain && { prompt: "login" }),
  };
  const url = new URL(endpoint);
  for (const [name, value] of Object.entries(parameters)) url.searchParams.set(name, value);
  sessionStorage.setItem(PENDING_KEY, JSON.stringify(pending));
  location.assign(url);
}

/** If the issuer has just sent the browser back, restores the page that was asked for and resolves to the ID token. */
export async function tokenFromIssuer() {
  const reply = new URLSearchParams(location.search);
  if (!reply.has("state")) return null;
  const pending = JSON.parse(sessionStorage.getItem(PENDING_KEY));
  const isOurs = pending?.state === reply.get("state");
  sessionStorage.removeItem(PENDING_KEY);
  history.replaceState(null, "", consoleUrl() + (isOurs ? pending.page : ""));

  // Checked first, since anyone can write a link with an error of their choosing.
  if (!isOurs) throw new Error("That sign-in was not started in this tab, or was already used. Sign in again.");
  if (!reply.has("code")) {
    const cause = reply.get("error_description") ?? reply.get("error") ?? "it gave no reason";
    throw new Error(`The issuer did not sign you in: ${cause}`);
  }
  const body = { code: reply.get("code"), codeVerifier: pending.verifier, redirectUri: consoleUrl() };
  return (await registry.call("POST", "console/sign-in", { body })).document.token;
}

const randomText = () => base64url(crypto.getRandomValues(new Uint8Array(32)));

async function digest(text) {
  return base64url(new Uint8Array(await crypto.subtle.digest("SHA-256", new TextEncoder().encode(text))));
}

function base64url(bytes) {
  return btoa(String.fromCharCode(...bytes)).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
}
