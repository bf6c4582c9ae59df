// What to offer a caller. The registry decides what is allowed; this only hides what it would refuse.

export const isAdmin = (user) => user.role === "admin";

export const isOwner = (user) => isAdmin(user) && !user.clusterSets && !user.namespaces;

export const mayWrite = (user) => isAdmin(user) || user.role === "scheduler";
