"""The daemon in the background. It writes one line to stdout, once it listens or has failed, and closes it."""

import json
import os
import sys
from pathlib import Path


def _report(error: str | None) -> None:
    os.write(1, json.dumps({"error": error}).encode())
    os.dup2(2, 1)


def main() -> None:
    if os.fork():
        os._exit(0)
    import uvloop

    from orchestrator.config import settings
    from orchestrator.config.errors import UserError
    from orchestrator.config.home import Home
    from orchestrator.control import lifecycle
    from orchestrator.control.serve import serve

    home, given = Home(Path(sys.argv[1])), json.loads(sys.argv[2])

    async def listening(_: object) -> None:
        _report(None)

    try:
        uvloop.run(serve(home, settings.Settings(**given) if given else None, listening))
    except lifecycle.Busy:
        _report(None)
    except UserError as error:
        _report(str(error))


main()
