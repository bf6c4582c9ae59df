// The names of objects.

const DNS_LABEL = /^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$/;

export const namespacedKey = ({ namespace, name }) => `${namespace}/${name}`;

/** For a name that goes into a path or a command before the registry has judged it. */
export function requireName(text) {
  if (DNS_LABEL.test(text)) return;
  throw new Error(`"${text}" is not a name: use up to 63 lower-case letters, digits and hyphens, with no hyphen at either end.`);
}
