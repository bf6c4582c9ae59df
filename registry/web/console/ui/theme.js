// Light or dark: the system's choice, unless the user has made their own.

import { select } from "./forms.js";

const THEME_KEY = "cluster-registry.theme";
const THEMES = [["", "System theme"], ["light", "Light"], ["dark", "Dark"]];

export function applySavedTheme() {
  document.documentElement.dataset.theme = localStorage.getItem(THEME_KEY) ?? "";
}

export function themePicker() {
  const onchange = (event) => {
    localStorage.setItem(THEME_KEY, event.target.value);
    applySavedTheme();
  };
  return select(THEMES, { "aria-label": "Theme", value: document.documentElement.dataset.theme, onchange });
}
