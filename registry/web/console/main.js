// Moves between being signed out and signed in. The token lives in this tab's sessionStorage and nowhere else.

import { Api } from "./data/api.js";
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
    showSignIn(root, signIn, reason);
  }

  api.onRefusedToken = (error) => signOut(`You were signed out: ${error.message}`);
  runShell(root, { api, user, signal: session.signal, signOut });
}

applySavedTheme();
const saved = sessionStorage.getItem(TOKEN_KEY);
if (!saved) {
  showSignIn(root, signIn);
} else {
  signIn(saved).catch((error) => {
    const refused = error.status === 401;
    if (refused) sessionStorage.removeItem(TOKEN_KEY);
    showSignIn(root, signIn, error.message, refused ? "" : saved);
  });
}
