// The shell commands that start an agent with a join token.
//
// The token goes in a variable or a pipe, since any user of a machine can read a process's arguments.

const quoted = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
const command = (lines) => lines.filter(Boolean).map((words) => words.map(quoted).join(" ")).join(" \\\n  ");

/** `issued` is the API's answer. `features` are among work and services. */
export function agentCommand({ token, registry }, { name, features }) {
  return `CLAIMS_AGENT_JOIN_TOKEN=${quoted(token)} \\\n  ${command([
    ["claims-agent", "run", "--registry", registry, "--name", name],
    features.length > 0 && ["--enable", features.join(",")],
  ])}`;
}

export function helmCommand({ token, registry, rejoin }, { name, features, adminWorks, image }) {
  // Helm would take a name of digits for a number, and a comma for the end of a value.
  const text = (key, value) => ["--set-string", `${key}=${value.replace(/[\\,]/g, "\\$&")}`];
  const verb = rejoin ? ["upgrade", "--install", "--reuse-values"] : ["install"];
  const [, repository, tag] = image.match(/^(.*?)(?::([\w.-]+))?$/);
  return `printf %s ${quoted(token)} | \\\n  ${command([
    ["helm", ...verb, "claims-agent", "deploy/charts/claims-agent"],
    ["--namespace", "cluster-registry", "--create-namespace", "--set-file", "joinToken.value=/dev/stdin"],
    text("image.repository", repository),
    tag && text("image.tag", tag),
    text("registryUrl", registry),
    text("clusterName", name),
    ...features.map((feature) => ["--set", `features.${feature}.enabled=true`]),
    adminWorks && ["--set", "features.work.adminWorks=true"],
  ])}`;
}
