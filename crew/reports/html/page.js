function showHeader(counts) {
  document.title = `${run.task} · LocalCrew`;
  for (const part of ["task", "headline", "identity"]) queryNode(`#${part}`).textContent = run[part];
  for (const [status, count] of counts) queryNode("#status-bar").appendChild(createNode("div", status)).style.flexGrow = count;
  const metrics = {
    [`Done, of ${formatNumber(run.steps.length)}`]: formatNumber(counts.get("DONE") ?? 0),
    "Failed": formatNumber(run.steps.filter(hasFailed).length),
    "Done after a retry": formatNumber(run.steps.filter(wasRetried).length),
    "Time": formatDuration(run.seconds),
    "Local tokens": formatNumber(run.tokens.local),
    "Paid tokens": formatNumber(run.tokens.paid),
  };
  for (const [name, value] of Object.entries(metrics)) {
    queryNode("#metrics").append(createNode("div", "card", createNode("dt", "", name), createNode("dd", "", value)));
  }
}

function showFindings(openStep) {
  const section = queryNode("#findings"), steps = new Map(run.steps.map((step) => [step.key, step]));
  const renderName = (name) => (steps.has(name) ? createButton(name, () => openStep(steps.get(name))) : createNode("code", "", name));
  const renderRemainder = (count) => count > 0 && createNode("span", "muted", `and ${formatNumber(count)} more`);
  section.hidden = !run.findings.length;
  for (const { heading, names, count, detail, isError } of run.findings) {
    const nameList = count && createNode("p", "", names.map(renderName), renderRemainder(count - names.length));
    section.append(createNode("div", `card ${isError ? "failure" : "warning"}`, createNode("h3", "", heading), nameList, detail && createNode("pre", "", detail)));
  }
  section.append(renderRemainder(run.findingCount - run.findings.length) || "");
}

function showTables() {
  queryNode("#commands").hidden = !run.commands.length;
  for (const [command, description] of run.commands) {
    queryNode("#commands dl").append(createNode("dt", "", createNode("code", "", command)), createNode("dd", "muted", description));
  }
  queryNode("#engines").hidden = !run.engines.length;
  for (const cells of run.engines) queryNode("tbody").append(createNode("tr", "", cells.map((cell) => createNode("td", "", cell))));
}

const counts = new Map();
for (const { status } of run.steps) counts.set(status, (counts.get(status) ?? 0) + 1);
const openStep = showSteps([...counts.keys()]);
showHeader(counts);
showFindings(openStep);
showTables();
showTimeline(openStep);
