// The page that offers the OIDC issuer, if there is one, and asks for a token.

import { findIssuer, goToIssuer } from "./oidc.js";
import { field, submitting } from "./ui/forms.js";
import { h, morph } from "./ui/dom.js";
import { notice } from "./ui/parts.js";

/** `hasNoRole` says that the last person was refused, who may want to try another account. */
export async function showSignIn(root, signIn, { problem, token = "", hasNoRole = false } = {}) {
  document.title = "Sign in · cluster-registry";
  root.replaceChildren();
  // Without an answer a token can still be pasted, and the attempt will say what is wrong.
  const issuer = await findIssuer().catch(() => null);

  const showingFailure = (attempt) => (values) => attempt(values).catch((error) => draw(error.message));
  const onsubmit = submitting(showingFailure(async (values) => signIn(checked(values.token.trim()))));
  const onclick = showingFailure(() => goToIssuer({ askAgain: hasNoRole }));

  function draw(message) {
    morph(root, h("main.sign-in", h("form.card", { onsubmit },
      h("img", { src: "console/logo.svg", alt: "", width: 44, height: 44 }),
      h("h1", "Sign in to cluster-registry"),
      message && notice("bad", message),
      issuer && h("button.primary", { type: "button", onclick }, `Sign in with ${new URL(issuer).hostname}`),
      field("Token", { name: "token", type: "password", required: true, value: token }),
      h(issuer ? "button" : "button.primary", "Sign in"),
      h("p.muted",
        issuer ? "Or paste " : "Paste ", h("code", "admin.token"), " from the registry's data directory, or a token from ",
        h("code", "cluster-registry tokens create"), ". It is forgotten when this tab closes."),
    )));
  }

  draw(problem);
  root.querySelector("button, input").focus();
}

// A header cannot carry other characters, and fetch would report them as a network failure.
function checked(token) {
  if (!/^[!-~]+$/.test(token)) throw new Error("That is not a token: paste it alone, with no spaces or quotes.");
  return token;
}
