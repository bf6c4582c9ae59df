// Pausing, resuming and cancelling a job pool.

import { openDialog } from "../ui/dialog.js";
import { h } from "../ui/dom.js";
import { counted, number } from "../ui/format.js";
import { announce, card, longText, notice } from "../ui/parts.js";
import { openPreview } from "../ui/preview.js";
import { Table } from "../ui/table.js";
import { actionButton, callVerb } from "./namespaced.js";

const DONE = { pause: "Paused", resume: "Resumed", cancel: "Cancelled" };

export function poolActions(context, pool) {
  const { phase, reason } = pool.status;

  async function run(verb) {
    await callVerb(context, pool, verb);
    announce(`${DONE[verb]} ${pool.name}`);
  }

  const resume = () => (reason === "Restored" ? confirmResume(context, pool, () => run("resume")) : run("resume"));
  return (phase === "Running" || phase === "Paused") && [
    phase === "Paused" ? actionButton("button", "Resume", resume) : actionButton("button", "Pause", () => run("pause")),
    actionButton("button", "Cancel pool", () => confirmCancel(context, pool, () => run("cancel"))),
  ];
}

function confirmResume({ signal }, { name, status }, submit) {
  openDialog({
    title: `Resume ${name}?`,
    verb: "Resume",
    dangerous: true,
    signal,
    view: () => notice("warn", h("strong", "Jobs may run twice: "), longText(status.message)),
    submit,
  });
}

function confirmCancel({ api, signal }, pool, submit) {
  openPreview({
    title: `Stop ${pool.name} for good?`,
    verb: "Delete its jobs",
    signal,
    preview: async () => (await api.get(pool.path, { signal })).status,
    viewOf: lossView,
    // Jobs start and end all the time, so only an edit of the pool calls for another look. Its ETag sees to that.
    harm: () => null,
    submit,
  });
}

function lossView(redraw) {
  const started = ({ running, starting }) => running + starting;
  const table = new Table(redraw, {
    title: "Jobs that would be deleted",
    keyOf: (each) => each.cluster,
    pageSize: 5,
    columns: [
      { title: "Cluster", cell: (each) => h("span.text", each.cluster) },
      { title: "Jobs", cell: (each) => number(started(each)), numeric: true },
    ],
  });

  return (status) => {
    const busy = status.clusters.filter(started).sort((a, b) => started(b) - started(a));
    return [
      notice("warn", `${counted(started(status), "started job")} would be deleted, and ` +
        `${counted(status.pending - status.starting, "other")} would never run. A cancelled pool cannot be resumed.`),
      busy.length > 0 && card("Jobs that would be deleted", table.view(busy)),
      h("p.muted", "To let those that have started finish, pause the pool instead."),
    ];
  };
}
