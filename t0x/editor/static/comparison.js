// How two tries compare, in a sentence or two.

import { $, button, rowCount } from "./dom.js";
import { place } from "./place.js";

const SIGNIFICANCE = 0.05;

export function showComparison(comparison) {
  const isOffered = comparison?.differing && place.only !== "differing";
  $("comparison").replaceChildren(
    ...(comparison ? [described(comparison)] : []),
    ...(isOffered ? [" ", button("Show those rows", showDiffering, "link")] : []),
  );
}

function described({ shared, differing, metric, better, worse, p_value }) {
  const [one, other] = place.tries;
  const count = `Tries ${one} and ${other} differ on ${differing || "none"} of the ${rowCount(shared)} that both scored.`;
  if (!metric || !differing) return count;
  const split = `By ${metric}, try ${one} is better on ${better} and try ${other} on ${worse}.`;
  const chance = (p_value < 0.001 ? "p < 0.001" : `p = ${p_value.toFixed(3)}`).replaceAll(" ", "\u00a0");
  const verdict = p_value < SIGNIFICANCE
    ? `Try ${better > worse ? one : other}'s lead is unlikely to be chance`
    : "That could be chance";
  return `${count} ${split} ${verdict} (sign test, ${chance}).`;
}

function showDiffering() {
  $("only").value = "differing";
  $("only").dispatchEvent(new Event("change"));
}
