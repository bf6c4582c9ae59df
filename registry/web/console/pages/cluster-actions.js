// Approving and revoking. Each applies only to the cluster as the dialog showed it.

import { openDialog } from "../ui/dialog.js";
import { h } from "../ui/dom.js";
import { announce, facts } from "../ui/parts.js";

/** Calls `use` with the cluster and its ETag as they are now. */
export async function withCurrent({ api, signal }, name, use) {
  try {
    use(await api.call("GET", `v1/clusters/${name}`, { signal }));
  } catch (error) {
    if (!signal.aborted) announce(`Cannot read ${name}: ${error.message}`);
  }
}

export function approve(context, name) {
  confirm(context, name, {
    verb: "Approve",
    done: "Approved",
    warning: "It becomes a member, and placements may choose it. Check that it is the cluster you expect.",
  });
}

export function revoke(context, name) {
  confirm(context, name, {
    verb: "Revoke",
    done: "Revoked",
    dangerous: true,
    warning: "Its credentials stop working and placements leave it at once. An agent needs a rejoin token to return.",
  });
}

function confirm(context, name, { verb, done, dangerous, warning }) {
  withCurrent(context, name, ({ document: cluster, etag }) => openDialog({
    title: `${verb} ${name}?`,
    verb,
    dangerous,
    signal: context.signal,
    view: () => [
      h("p", warning),
      facts({
        "Id": h("code", cluster.id),
        "Key thumbprint": cluster.keyThumbprint && h("code", cluster.keyThumbprint),
        "Cluster set": cluster.clusterSet,
      }),
    ],
    async submit() {
      try {
        await context.api.call("POST", `v1/clusters/${name}:${verb.toLowerCase()}`, { ifMatch: etag });
      } catch (error) {
        throw error.status === 412 ? new Error(`${name} has changed since this opened. Cancel and look again.`) : error;
      }
      announce(`${done} ${name}`);
    },
  }));
}
