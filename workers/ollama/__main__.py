"""`python -m workers.ollama [NAME [--download-only | --start-only]]`, which `crew up --model` runs."""

import sys

from crew.errors import CrewError, ExitCode, to_user_error
from workers.ollama import server
from workers.ollama.progress import print_status
from workers.ollama.setup import download_model, set_up_model


def main() -> ExitCode:
    try:
        if sys.argv[2:] != ["--start-only"]:
            action = download_model if sys.argv[2:] == ["--download-only"] else set_up_model
            action(sys.argv[1] if sys.argv[1:] else "")
        else:
            server.start_if_configured()
    except (CrewError, OSError) as error:
        for line in str(to_user_error(error)).splitlines():
            print_status(line)
        return ExitCode.MISCONFIGURED
    except KeyboardInterrupt:
        return ExitCode.INTERRUPTED
    return ExitCode.DONE


if __name__ == "__main__":
    sys.exit(main())
