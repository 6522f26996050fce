<?xml version="1.0" encoding="UTF-8" ?>
<testsuites name="vitest tests" tests="4" failures="0" errors="0" time="0.004613786">
    <testsuite name="v/calc.test.mjs" timestamp="2027-01-08T14:43:30.266Z" hostname="host" tests="4" failures="0" errors="0" skipped="1" time="0.004613786">
        <testcase classname="v/calc.test.mjs" name="calc &gt; adds" time="0.001985105">
        </testcase>
        <testcase classname="v/calc.test.mjs" name="calc &gt; n 1" time="0.000183263">
        </testcase>
        <testcase classname="v/calc.test.mjs" name="calc &gt; n 2" time="0.000114855">
        </testcase>
        <testcase classname="v/calc.test.mjs" name="calc &gt; later" time="0">
            <skipped/>
        </testcase>
    </testsuite>
</testsuites>
