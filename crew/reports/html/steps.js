// Rows are paginated, and a step's body is rendered when it is first opened.
const PAGE_SIZE = 100, OPEN_FAILURES = 3;
const hasFailed = (step) => step.status === "FAILED" || step.status === "AUDIT_FAIL";
const wasRetried = (step) => step.status === "DONE" && step.attempts.some((attempt) => attempt.gate);
const renderBadge = (passed) => createNode("span", `badge ${passed ? "success" : "failure"}`, passed ? "passed" : "failed");
const renderSection = (title, ...parts) => [createNode("h4", "", title), ...parts.flat()];
const renderTextSection = (title, text) => (text ? renderSection(title, createNode("pre", "", text)) : []);

function renderDiff(diff) {
  const getLineClass = (line) => (/^(@@|--- |\+\+\+ )/.test(line) ? "hunk" : { "+": "added", "-": "removed" }[line[0]]);
  return createNode("pre", "diff", diff.replace(/\n$/, "").split("\n").map((line) => createNode("span", getLineClass(line), line || " ")));
}

function renderCheck({ command, passed, code, seconds, output }) {
  const result = ` ${code === null ? "timed out" : `exit ${code}`}, ${formatDuration(seconds)}`;
  const head = [renderBadge(passed), " ", createNode("code", "", command), createNode("span", "muted", result)];
  return createNode("div", "check", head, output && createNode("pre", "", output));
}

function renderCall([role, engine, seconds, promptTokens, replyTokens, error]) {
  const summary = error ? `failed: ${error}` : `${formatDuration(seconds)}, ${formatNumber(promptTokens)} tokens read, ${formatNumber(replyTokens)} written`;
  return createNode("p", "muted", `${role} on ${engine}: ${summary}`);
}

function renderAttempt(attempt, index, attempts) {
  const { gate, checks, verdict, diff } = attempt;
  const name = `Attempt ${attempt.number}${attempt.execution > 1 ? `, resume ${attempt.execution - 1}` : ""} `;
  const node = createNode(
    "details", `attempt ${gate ? "failure" : "success"}`,
    createNode("summary", "", createNode("strong", "", name), renderBadge(!gate), " ", attempt.cause),
    attempt.calls.map(renderCall),
    renderTextSection("Cause", attempt.detail),
    renderTextSection("Reply", attempt.reply),
    checks?.length ? renderSection("Checks", checks.map(renderCheck)) : [],
    verdict ? renderSection("Verdict", renderBadge(verdict.passed), createNode("ul", "", verdict.issues.map((item) => createNode("li", "", item)))) : [],
    diff ? renderSection(gate ? "Diff, not applied" : "Diff", renderDiff(diff)) : [],
  );
  node.open = index === attempts.length - 1;
  return node;
}

function renderStepBody(step) {
  const metadata = [step.engine && `Written by ${step.engine}`, step.review, step.changed.length && `changed ${step.changed.join(", ")}`];
  const isCauseShownByAttempt = step.attempts.at(-1)?.cause === step.cause;
  return createNode(
    "div", "",
    createNode("p", "muted", metadata.filter(Boolean).join(" · ") || (step.attempts.length ? "" : "No attempt has ended.")),
    renderTextSection("Cause", !isCauseShownByAttempt && step.detail),
    step.attempts.map(renderAttempt),
    step.calls.map(renderCall),
  );
}

function renderStepRow(step, isOpen) {
  const row = createNode("details", "step", createNode(
    "summary", "",
    createNode("span", `badge ${step.status}`, step.status),
    createNode("span", "", createNode("code", "", step.key), step.title, step.cause && createNode("span", "cause", step.cause)),
    createNode("span", "muted", step.attempts.length && formatCount(step.attempts.length, "attempt")),
    createNode("span", "muted", step.seconds && formatDuration(step.seconds)),
  ));
  const renderBodyOnce = () => row.open && row.children.length === 1 && row.append(renderStepBody(step));
  row.addEventListener("toggle", renderBodyOnce);
  row.open = isOpen;
  renderBodyOnce();
  return row;
}

// Render the step list. Return a function that opens one step and scrolls to it.
function showSteps(statuses) {
  const rows = queryNode("#rows"), moreButton = queryNode("#more"), search = queryNode("#search");
  const filterSpecs = [["All", () => true], ...statuses.map((status) => [status, (step) => step.status === status]), ["Retried", wasRetried]];
  const filters = filterSpecs.flatMap(([name, predicate]) => {
    const count = run.steps.filter(predicate).length;
    const label = name[0] + name.slice(1).toLowerCase().replace("_", " ");
    const node = createButton(`${label} ${formatNumber(count)}`, () => selectFilter(node, predicate));
    return count ? [node] : [];
  });
  let activePredicate = () => true, matching = [];

  function selectFilter(pressed, predicate) {
    for (const node of filters) node.setAttribute("aria-pressed", node === pressed);
    activePredicate = predicate;
    applyFilters();
  }

  function applyFilters() {
    const query = search.value.trim().toLowerCase();
    const matches = (step) => [step.key, step.title, step.cause, ...step.changed].join("\n").toLowerCase().includes(query);
    matching = run.steps.filter((step) => activePredicate(step) && matches(step));
    rows.replaceChildren();
    appendPage();
    if (!matching.length) rows.append(createNode("p", "muted", "No step matches."));
  }

  function appendPage() {
    const start = rows.children.length;
    const isOpen = (step, index) => matching.length === 1 || (index < OPEN_FAILURES && hasFailed(step));
    rows.append(...matching.slice(start, start + PAGE_SIZE).map((step, n) => renderStepRow(step, isOpen(step, start + n))));
    const remainingCount = matching.length - rows.children.length;
    moreButton.hidden = !remainingCount;
    moreButton.textContent = `Show ${Math.min(PAGE_SIZE, remainingCount)} more of ${formatNumber(remainingCount)}`;
  }

  queryNode("#filters").append(...filters);
  search.addEventListener("input", applyFilters);
  moreButton.addEventListener("click", appendPage);
  selectFilter(filters[0], activePredicate);
  return (step) => {
    if (!rows.children[matching.indexOf(step)]) {
      search.value = "";
      selectFilter(null, (item) => item === step);
    }
    const row = rows.children[matching.indexOf(step)];
    row.open = true;
    row.scrollIntoView({ block: "center" });
  };
}
