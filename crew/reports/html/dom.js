"use strict";

const queryNode = (selector) => document.querySelector(selector);
const run = JSON.parse(queryNode("#run").textContent);

// The only function that adds content: a string becomes a text node, never markup.
function createNode(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  for (const child of children.flat()) if (child) node.append(child);
  return node;
}

function createButton(label, action) {
  const node = createNode("button", "", label);
  node.addEventListener("click", action);
  return node;
}

const formatNumber = (value) => value.toLocaleString("en");
const formatCount = (count, noun) => `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;

function formatDuration(seconds) {
  if (seconds < 59.5) return `${+seconds.toFixed(seconds < 1 ? 2 : 1)} s`;
  const totalSeconds = Math.round(seconds);
  const parts = [[Math.floor(totalSeconds / 3600), "h"], [Math.floor(totalSeconds / 60) % 60, "min"], [totalSeconds % 60, "s"]];
  return parts.slice(0, totalSeconds < 3600 ? 3 : 2).filter(([count]) => count).map((part) => part.join(" ")).join(" ");
}
