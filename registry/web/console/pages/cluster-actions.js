// Revoking, removing and readmitting. Each shows its preview, and applies only to the cluster as the dialog showed it.

import { unlessChanged } from "../data/api.js";
import { h } from "../ui/dom.js";
import { announce } from "../ui/parts.js";
import { openPreview } from "../ui/preview.js";

/** Resolves to what a dialog needs before it can open or, having said why, to nothing. */
export async function reading({ signal }, what, answer) {
  try {
    return await answer;
  } catch (error) {
    if (!signal.aborted) announce(`Cannot read ${what}: ${error.message}`);
  }
}

/** Calls `use` with the cluster and its ETag as they are now. */
export async function withCurrent(context, name, use) {
  const read = await reading(context, name, context.api.call("GET", `v1/clusters/${name}`, { signal: context.signal }));
  if (read) use(read);
}

export const readmit = (context, name) => confirm(context, name, {
  verb: "Readmit",
  done: "Readmitted",
  method: "POST",
  suffix: ":approve",
  warning: "It becomes a member again, and placements may choose it.",
});

export const revoke = (context, name) => confirm(context, name, {
  verb: "Revoke",
  done: "Revoked",
  method: "POST",
  suffix: ":revoke",
  warning: "Its credentials stop working and placements leave it at once. An agent needs a new token to return.",
  // A stolen key must be revocable even when no preview can be had.
  isUrgent: true,
  losesJobs: true,
});

export const remove = (context, name) => confirm(context, name, {
  verb: "Remove",
  done: "Removed",
  method: "DELETE",
  warning: "The registry forgets it, and its name and id become free. What runs there stays, unless you drain it first.",
  losesJobs: true,
  after: () => location.assign(context.hrefBackTo("/")),
});

/** The pools that have started jobs on the cluster. The registry's previews leave them out. */
async function loadJobs(api, cluster, signal) {
  const pools = await api.everyItem("v1/job-pools", { signal });
  return pools.flatMap(({ namespace, name, spec, status }) => status.clusters
    .filter((each) => each.cluster === cluster && each.running + each.starting > 0)
    .map((each) => ({ namespace, name, started: each.running + each.starting, runAgain: Boolean(spec.failover) })));
}

function confirm(context, name, { verb, done, method, suffix = "", warning, isUrgent, losesJobs, after }) {
  const { api } = context;
  const path = `v1/clusters/${name}${suffix}`;
  withCurrent(context, name, ({ etag: ifMatch }) => openPreview({
    title: `${verb} ${name}?`,
    verb,
    isUrgent,
    signal: context.signal,
    view: () => h("p", warning),
    async preview(signal) {
      const [preview, pools] = await Promise.all([
        unlessChanged(name, api.dryRun(method, path, { ifMatch, signal })),
        losesJobs ? loadJobs(api, name, signal) : [],
      ]);
      return { ...preview, pools };
    },
    async submit() {
      await unlessChanged(name, api.call(method, path, { ifMatch }));
      announce(`${done} ${name}`);
      after?.();
    },
  }));
}
