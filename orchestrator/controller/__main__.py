"""`python -m orchestrator.controller serve USER`, and `... service`."""

import os
import sys

if sys.argv[1] == "serve":
    from orchestrator.controller.serve import serve

    serve(sys.argv[2])
    # The thread that reads the session would hold up Python's own exit.
    os._exit(0)
else:
    from orchestrator.controller.service import run

    run()
