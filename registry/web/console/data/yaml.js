// Writes JSON values as block YAML.

const PLAIN = /^[a-zA-Z][\w./=-]*$/;
const KEYWORD = /^(y|n|yes|no|true|false|on|off|null)$/i;
// JSON leaves these as they are, and YAML takes them for line breaks or refuses them.
const UNPRINTABLE = /[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]/g;

const hasEntries = (value) => typeof value === "object" && value !== null && Object.keys(value).length > 0;

function scalar(value) {
  if (typeof value === "string" && PLAIN.test(value) && !KEYWORD.test(value)) return value;
  return JSON.stringify(value).replace(UNPRINTABLE, (each) => `\\u${each.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

function lines(value) {
  if (!hasEntries(value)) return [scalar(value)];
  if (Array.isArray(value)) return value.flatMap((item) => lines(item).map((line, row) => `${row ? " " : "-"} ${line}`));
  return Object.entries(value).flatMap(([key, item]) =>
    hasEntries(item) ? [`${scalar(key)}:`, ...lines(item).map((line) => `  ${line}`)] : `${scalar(key)}: ${scalar(item)}`);
}

export const toYaml = (value) => lines(value).join("\n");
