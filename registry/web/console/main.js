// Moves between being signed out and signed in. The token lives in this tab's sessionStorage and nowhere else.

import { Api } from "./data/api.js";
import { tokenFromIssuer } from "./oidc.js";
import { runShell } from "./shell.js";
import { showSignIn } from "./sign-in.js";
import { applySavedTheme } from "./ui/theme.js";

const TOKEN_KEY = "cluster-registry.token";
const root = document.getElementById("app");

async function signIn(token) {
  const session = new AbortController();
  const api = new Api(token);
  const user = await api.get("v1/whoami");
  sessionStorage.setItem(TOKEN_KEY, token);

  function signOut(reason) {
    if (session.signal.aborted) return;
    session.abort();
    sessionStorage.removeItem(TOKEN_KEY);
    showSignIn(root, signIn, { problem: reason });
  }

  api.onRefusedToken = (error) => signOut(`You were signed out: ${error.message}`);
  runShell(root, { api, user, signal: session.signal, signOut });
}

async function start() {
  const saved = sessionStorage.getItem(TOKEN_KEY);
  try {
    const token = (await tokenFromIssuer()) ?? saved;
    await (token ? signIn(token) : showSignIn(root, signIn));
  } catch (error) {
    const refused = error.status === 401 || error.status === 403;
    if (refused) sessionStorage.removeItem(TOKEN_KEY);
    const token = refused ? "" : (saved ?? "");
    await showSignIn(root, signIn, { problem: error.message, token, hasNoRole: error.status === 403 });
  }
}

applySavedTheme();
start();
