// What differs between two JSON documents, field by field.
//
// A side is `{real, shown}`: two copies of one document. `real` is compared and `shown` is reported, so a Secret's value
// can be seen to change without being shown.

const isContainer = (value) => typeof value === "object" && value !== null;

const ABSENT = {};

/** Yields `{path, before, after}`. A value is undefined where that side lacks the field. */
export function* differences(before, after, path = "") {
  const sides = [before.real, after.real];
  if (!sides.every(isContainer) || Array.isArray(before.real) !== Array.isArray(after.real)) {
    if (before.real !== after.real) yield { path: path.replace(/^\./, ""), before: before.shown, after: after.shown };
    return;
  }
  const byName = Array.isArray(before.real) && canPairByName(...sides);
  const [old, fresh] = [before, after].map((side) => childrenOf(side, byName));
  for (const step of new Set([...old.keys(), ...fresh.keys()])) {
    yield* differences(old.get(step) ?? ABSENT, fresh.get(step) ?? ABSENT, path + step);
  }
}

function childrenOf({ real, shown }, byName) {
  return new Map(Object.entries(real).map(([key, child]) => {
    const childShown = isContainer(shown) ? shown[key] : shown;
    const step = Array.isArray(real) ? `[${byName && isContainer(childShown) ? child.name : key}]` : `.${key}`;
    return [step, { real: child, shown: childShown }];
  }));
}

/** So that one new container or variable is one difference. Pairing by name would hide a change of order. */
function canPairByName(...lists) {
  const [old, fresh] = lists.map((list) => new Set(list.map((item) => item?.name).filter((name) => typeof name === "string")));
  const shared = (names, others) => JSON.stringify([...names].filter((name) => others.has(name)));
  return old.size === lists[0].length && fresh.size === lists[1].length && shared(old, fresh) === shared(fresh, old);
}
