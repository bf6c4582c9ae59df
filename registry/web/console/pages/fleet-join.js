// Joining a cluster: a token that works once, and the commands that use it.

import { nullIfMissing } from "../data/api.js";
import { awaitsAgent } from "../data/clusters.js";
import { agentCommand, helmCommand } from "../data/join-commands.js";
import { requireName } from "../data/names.js";
import { openDialog, STAY_OPEN } from "../ui/dialog.js";
import { h } from "../ui/dom.js";
import { moment } from "../ui/format.js";
import { checkbox, choice, field } from "../ui/forms.js";
import { copyable, notice } from "../ui/parts.js";
import { reading } from "./cluster-actions.js";

const IMAGE_KEY = "cluster-registry.image";
const LOCAL_HOST = /^(localhost|127(\.\d+){3}|0\.0\.0\.0|\[::1?\])$/;
const LIFETIMES = [["3600", "1 hour"], ["86400", "1 day"], ["604800", "7 days"]];
const DELIVERY = [
  ["", "None: only report"],
  ["teams", "Teams' works"],
  ["all", "Teams' and admins' works (every permission)"],
];

export async function join(context) {
  const { api, signal } = context;
  const sets = await reading(context, "the cluster sets", api.everyItem("v1/clustersets", { signal }));
  if (!sets) return;
  const usualSet = sets.find(({ name }) => name === "default")?.name;
  openJoin(context, {
    title: "Join a cluster",
    fields: () => [
      h("div.row",
        field("Name, which cannot be changed later", { name: "name", placeholder: "geneva-1", required: true }),
        choice("Cluster set", sets.map(({ name }) => [name, name]), { name: "clusterSet", value: usualSet })),
      field("Labels", { name: "labels", placeholder: "env=prod, tier=gold", class: "code" }),
    ],
    approval: () => checkbox("Admit it without a review", { name: "autoApprove" }),
    async request({ name, clusterSet, labels, autoApprove }) {
      await requireFree(api, name, clusterSet);
      return { clusterSet, labels: parseLabels(labels), autoApprove: Boolean(autoApprove) };
    },
  });
}

/** For a cluster that was revoked, has lost its key, or has no agent yet. */
export function rejoin(context, name) {
  openJoin(context, {
    name,
    title: `Connect an agent to ${name}`,
    fields: () => h("p", `The agent that uses the token becomes ${name}, and any earlier key stops working.`),
    request: () => ({ rejoin: name }),
  });
}

function openJoin({ api, signal }, { title, name, fields, approval, request }) {
  let issued;
  let agent = { image: localStorage.getItem(IMAGE_KEY) ?? "" };

  const questions = () => h("div.stack", { key: "questions" },
    fields(),
    h("div.row",
      choice("Delivery", DELIVERY, { name: "delivery", value: "" }),
      choice("Token lasts", LIFETIMES, { name: "ttl", value: "86400" })),
    h("div", checkbox("Export and import services", { name: "services" }), approval?.()));

  function commands(redraw) {
    const oninput = ({ target }) => {
      localStorage.setItem(IMAGE_KEY, (agent.image = target.value.trim()));
      redraw();
    };
    return h("div.stack", { key: "commands" },
      h("p", { tabindex: -1, "data-attention": true },
        "Run one of these, with kubectl's context set to the cluster. The token is shown only now, and works once, ",
        "until ", moment(issued.expiresAt), ".",
        !issued.autoApprove && !issued.rejoin && " The cluster then waits on the Fleet page for your review."),
      LOCAL_HOST.test(new URL(issued.registry).hostname) && notice("info",
        `Only this machine can reach ${issued.registry}. For a pod, start the registry with a public URL.`),
      copyable("As a process", agentCommand(issued, agent)),
      field("For Helm: the image that you built from the Dockerfile",
        { value: agent.image, placeholder: "images.example.com/cluster-registry", class: "code", oninput }),
      agent.image && copyable("As a pod, from a clone of the repository", helmCommand(issued, agent)));
  }

  async function submit(values) {
    values.name = name ?? values.name.trim();
    const body = { ...(await request(values)), ttlSeconds: Number(values.ttl) };
    issued = (await api.call("POST", "v1/join-tokens", { body })).document;
    const features = [values.delivery && "work", values.services && "services"].filter(Boolean);
    agent = { ...agent, name: values.name, features, adminWorks: values.delivery === "all" };
    return STAY_OPEN;
  }

  const view = (redraw) => (issued ? commands(redraw) : questions());
  openDialog({ title, verb: () => !issued && "Make the token", view, submit, signal });
}

/** The token does not hold the name, so a bad one would otherwise show only when the agent starts. */
async function requireFree(api, name, clusterSet) {
  requireName(name);
  const holder = await api.get(`v1/clusters/${name}`).catch(nullIfMissing);
  if (holder && !(awaitsAgent(holder) && holder.clusterSet === clusterSet)) {
    throw new Error(`The name ${name} is taken. To give that cluster a new agent, go to its page.`);
  }
}

function parseLabels(text) {
  const labels = new Map();
  for (const pair of text.replace(/\s*=\s*/g, "=").split(/[\s,]+/).filter(Boolean)) {
    const [key, ...value] = pair.split("=");
    if (value.length !== 1) throw new Error(`Labels: write ${pair} as key=value.`);
    if (labels.has(key)) throw new Error(`Labels: ${key} is given twice.`);
    labels.set(key, value[0]);
  }
  return Object.fromEntries(labels);
}
