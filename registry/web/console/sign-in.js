// The page that asks for a token.

import { field, submitting } from "./ui/forms.js";
import { h, morph } from "./ui/dom.js";
import { notice } from "./ui/parts.js";

export function showSignIn(root, signIn, problem, token = "") {
  const onsubmit = submitting(async (values) => {
    try {
      await signIn(checked(values.token.trim()));
    } catch (error) {
      draw(error.message);
    }
  });

  function draw(message) {
    morph(root, h("main.sign-in", h("form.card", { onsubmit },
      h("img", { src: "console/logo.svg", alt: "", width: 44, height: 44 }),
      h("h1", "Sign in to cluster-registry"),
      field("Token", { name: "token", type: "password", required: true, value: token }),
      message && notice("bad", message),
      h("button.primary", "Sign in"),
      h("p.muted",
        "Paste ", h("code", "admin.token"), " from the registry's data directory, or a token from ",
        h("code", "cluster-registry tokens create"), ". It is forgotten when this tab closes."),
    )));
  }

  document.title = "Sign in · cluster-registry";
  root.replaceChildren();
  draw(problem);
  root.querySelector("input").focus();
}

// A header cannot carry other characters, and fetch would report them as a network failure.
function checked(token) {
  if (!/^[!-~]+$/.test(token)) throw new Error("That is not a token: paste it alone, with no spaces or quotes.");
  return token;
}
