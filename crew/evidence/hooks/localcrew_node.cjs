// Preloaded by every Node.js that a check starts. Records the status of each jest and vitest test,
// in the format that crew/evidence/hook_output.py reads, and leaves the user's reporters in place.
"use strict";
const fs = require("fs");
const Module = require("module");
const path = require("path");

const directory = process.env.LOCALCREW_TEST_RESULTS;
const startTime = Date.now();
const script = process.argv[1] || "";
const flags = process.argv.slice(2).map((argument) => argument.split("=")[0]);

function writeRecords(records) {
  const text = records.map((record) => JSON.stringify(record) + "\n").join("");
  fs.appendFileSync(path.join(directory, `${startTime}-${process.pid}.jsonl`), text);
}

function instrumentJest() {
  const noTestsFlags = ["--version", "-v", "--help", "-h", "--listTests", "--showConfig", "--clearCache"];
  if (flags.some((flag) => noTestsFlags.includes(flag))) return;
  delete process.env.LOCALCREW_TEST_RESULTS; // a runner that a test starts is not recorded
  const statuses = { passed: "passed", failed: "failed" };
  // A --reporters flag would replace the configured ones. The summary reporter passes the object
  // in which jest accumulates its results to BaseReporter.onRunStart.
  const load = Module._load;
  let isInstrumented = false;
  Module._load = function (request, ...rest) {
    const exports = load.call(this, request, ...rest);
    if (request === "@jest/reporters" && !isInstrumented && exports.BaseReporter) {
      isInstrumented = true;
      const { onRunStart } = exports.BaseReporter.prototype;
      let isStarted = false;
      exports.BaseReporter.prototype.onRunStart = function (results, ...others) {
        if (!isStarted && results) {
          isStarted = true;
          recordAtExit(() => [
            ...results.testResults.flatMap((suite) =>
              suite.testResults.map((test) => [
                suite.testFilePath,
                [...test.ancestorTitles, test.title],
                "",
                (!test.failing && statuses[test.status]) || "skipped",
              ]),
            ),
            results.testResults.length >= results.numTotalTestSuites ? "end" : "start",
          ]);
        }
        return onRunStart.call(this, results, ...others);
      };
    }
    return exports;
  };
}

function recordAtExit(getRecords) {
  writeRecords(["start"]);
  process.on("exit", () => writeRecords(getRecords()));
}

function* listVitestRecords(task, file, names) {
  for (const child of task.tasks || []) {
    if (child.tasks) {
      yield* listVitestRecords(child, file, [...names, child.name]);
    } else {
      const status = { pass: child.fails ? "skipped" : "passed", fail: "failed" }[child.result?.state];
      yield [file, [...names, child.name], "", status || "skipped"];
    }
  }
}

function instrumentVitest() {
  if (flags.includes("list") || flags.includes("bench")) return;
  delete process.env.LOCALCREW_TEST_RESULTS;
  let isStarted = false;
  function startRun(vitest) {
    if (isStarted) return;
    isStarted = true;
    recordAtExit(() => {
      const files = vitest.state.getFiles();
      const isComplete = files.every((file) => !["run", "queued"].includes(file.result?.state));
      return [...files.flatMap((file) => [...listVitestRecords(file, file.filepath, [])]), isComplete ? "end" : "start"];
    });
  }
  // A --reporter flag would replace the configured reporters, so the built-in ones are wrapped instead.
  async function wrapReporters() {
    const manifest = Module.createRequire(fs.realpathSync(script)).resolve("vitest/package.json");
    const entries = ["node.js", "reporters.js"].map((name) => path.join(path.dirname(manifest), "dist", name));
    for (const entry of entries.filter(fs.existsSync)) {
      const { ReportersMap } = await import(require("url").pathToFileURL(entry).href);
      for (const { prototype } of Object.values(ReportersMap || {})) {
        const { onInit } = prototype;
        prototype.onInit = function (vitest) {
          startRun(vitest);
          return onInit?.call(this, vitest);
        };
      }
      if (ReportersMap) return;
    }
  }
  const { runMain } = Module;
  Module.runMain = (...rest) => wrapReporters().catch(() => {}).then(() => runMain(...rest));
}

if (directory && /(^|\/)jest(\.js)?$|\/react-scripts\/scripts\/test\.js$/.test(script)) instrumentJest();
if (directory && /(^|\/)vitest(\.mjs)?$/.test(script)) instrumentVitest();
