// A three-way merge of two people's edits. Each version is a Map from an entry's identity to `{value, ...}`.

/**
 * `merged` is their version with my changes made again, but for the `conflicts`: the entries that we both changed,
 * and not alike. `theirs` lists their other changes. In both lists, a missing entry is one that was removed.
 */
export function merge(base, mine, theirs) {
  const differ = (a, b, identity) => a.get(identity)?.value !== b.get(identity)?.value;
  const result = { merged: new Map(theirs), conflicts: [], theirs: [] };
  for (const identity of new Set([...base.keys(), ...mine.keys(), ...theirs.keys()])) {
    if (!differ(mine, theirs, identity)) continue;
    const change = { identity, mine: mine.get(identity), theirs: theirs.get(identity) };
    if (!differ(base, mine, identity)) result.theirs.push(change);
    else if (differ(base, theirs, identity)) result.conflicts.push(change);
    else if (change.mine) result.merged.set(identity, change.mine);
    else result.merged.delete(identity);
  }
  return result;
}
