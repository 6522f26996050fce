from crew.workspace.secrets.masker import MASK_PATTERN
from tests.support.cli_harness import make_step
from tests.support.scripted_server import format_files

VALUE = "q7Zr9-canary-4Lm2xW8"


def test_secret_reaches_no_prompt_or_record_and_round_trips_in_a_target(cli):
    cli.write_file(".env", f"API_TOKEN={VALUE}\n")
    cli.write_file("app.cfg", f"token = {VALUE}\r\n")
    cli.write_file("check.py", "print(open('.env').read())\nassert 'ok' in open('app.cfg').read().split()\n")
    cli.write_file(
        "format.py",
        "text = open('app.cfg', 'rb').read()\nopen('app.cfg', 'wb').write(text.replace(b' = ', b'='))\n",
    )
    checks = ["python3 format.py", "python3 check.py"]
    cli.write_plan(make_step(1, "app.cfg", context_files=[".env"], acceptance_checks=checks))
    templates = iter(["token = {}\nno\n", "token = {}\nok\nother = CREW_MASKED_X\n", "token = {}\nok\n"])

    def reply(call):
        return format_files({"app.cfg": next(templates).format(MASK_PATTERN.search(call.prompt)[0])})

    cli.intern.reply = reply
    cli.run_crew("run")
    assert (cli.read_file("app.cfg"), len(cli.intern.calls)) == (f"token={VALUE}\r\nok\r\n", 3)
    assert not [call for call in (*cli.intern.calls, *cli.manager.calls) if "canary" in call.prompt]
    records = [*cli.workspace.glob(".crew/**/*"), *cli.machine.home.glob("**/*.aof")]
    records = [file for file in records if file.is_file() and "backup" not in file.parts]
    assert any(file.suffix == ".aof" for file in records)
    assert not [file for file in records if VALUE.encode() in file.read_bytes()]
