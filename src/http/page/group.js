// The members of a group, who leads them, and how many more may fail.

import { $, duration, element, facts, several, show } from "./format.js";

/** The last two leaders that this page has seen. */
let [leader, predecessor] = [];

/** @type {(tolerance: number) => string} */
const margin = (tolerance) =>
  tolerance ? `${several(tolerance, "more voter")} may fail` : "one more failure stops the group";

/** @type {(health?: object) => string | undefined} */
function ailment(health) {
  if (!health || health.has_caught_up) return undefined;
  if (health.is_in_touch) return "catching up";
  return health.silence_ms === null ? "not answering" : `silent for ${duration(health.silence_ms)}`;
}

/**
 * What is wrong with a group that serves, in words that do not change each second.
 * @type {(leadership: object | null) => string | undefined}
 */
export function trouble(leadership) {
  const ailing = leadership?.members.filter(ailment) ?? [];
  const say = (each) => `Member ${each.name} is ${each.is_in_touch ? "behind" : "not answering"}`;
  if (!ailing.length) return undefined;
  return `${ailing.map(say).join(". ")}: ${margin(leadership.failure_tolerance)}.`;
}

/** @type {(overview: { info: Record<string, string>, leadership: object | null }) => void} */
export function showGroup({ info, leadership }) {
  $("group").hidden = !info.cluster_role;
  if (!info.cluster_role) return;
  if (leadership && leadership.leader !== leader) [leader, predecessor] = [leadership.leader, leader];
  const member = (name, role) => {
    const leads = name === info.cluster_leader;
    const health = leadership?.members.find((each) => each.name === name);
    const wrong = ailment(health);
    const colour = health?.is_in_touch ? "warn" : "bad";
    return element(
      "li",
      leads ? "leader" : "",
      element("b", "", name),
      " ",
      element("span", `badge ${leads ? "good" : "quiet"}`, leads ? "leader" : role),
      ...(wrong ? [" ", element("span", `badge ${colour}`, wrong)] : []),
      element("small", "", name === info.cluster_node ? " this member" : ""),
    );
  };
  const members = (list, role) => (list ? list.split(",") : []).map((name) => member(name, role));
  const voters = members(info.cluster_voters, "voter");
  show($("members"), ...voters, ...members(info.cluster_learners, "learner"));
  const from = predecessor ? ` from ${predecessor}` : "";
  const line = facts(
    leadership && `${leader} took the lead${from} ${duration(leadership.tenure_ms)} ago`,
    leadership && margin(leadership.failure_tolerance),
    !info.cluster_leader && "no leader",
    `this member is ${info.cluster_node} (${info.cluster_role})`,
    `term ${info.cluster_term}`,
    `committed to ${info.cluster_commit_index}`,
  );
  show($("group-facts"), line);
}
