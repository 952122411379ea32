"""`python -m orchestrator.controller serve USER`, and `... service`."""

import gc
import os
import sys

gc.set_threshold(100_000)  # as in the command line
if sys.argv[1] == "serve":
    from orchestrator.controller.serve import serve

    serve(sys.argv[2])
    # The thread that reads the session would hold up Python's own exit.
    os._exit(0)
else:
    from orchestrator.controller.service import run

    run()
