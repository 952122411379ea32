"""Completes a host from ~/.ssh/config. OpenSSH itself reads the file, so Include and Match work."""

import subprocess
from pathlib import Path

from orchestrator.errors import BadInput
from orchestrator.hosts.inventory import HostSpec, parse_host
from orchestrator.models.cluster import Login


def resolve_login(spec: HostSpec, *, is_jump: bool = False) -> Login:
    options = _effective_options(spec)
    hostname, user = options["hostname"][0], options["user"][0]
    proxy_jump = options.get("proxyjump", ["none"])[0]
    if not spec.jump and options.get("proxycommand", ["none"]) != ["none"]:
        raise BadInput(
            f"~/.ssh/config reaches {spec.name} by ProxyCommand, which dstack cannot use",
            "name the jump host with ProxyJump or --jump",
        )
    if (is_jump and proxy_jump != "none") or (not spec.jump and "," in proxy_jump):
        raise BadInput(
            f"the way to {spec.name} adds a second jump host, and dstack supports one",
            "run clusterctl on the first jump host",
        )
    jump = spec.jump
    if jump is None and proxy_jump != "none":
        jump = parse_host(proxy_jump.removeprefix("ssh://"), "ProxyJump in ~/.ssh/config: ")

    tokens = {"%d": str(Path.home()), "%h": hostname, "%r": user, "%n": spec.name}
    keys = []
    for name in [spec.identity_file] if spec.identity_file else options["identityfile"]:
        for token, value in tokens.items():
            name = name.replace(token, value)
        keys.append(Path(name).expanduser().absolute())
    # With no key on disk the first name stays, for a dry run to show and a login to report.
    present = tuple(str(key) for key in [key for key in keys if key.is_file()] or keys[:1])
    jump_login = resolve_login(jump, is_jump=True) if jump else None
    if jump and jump_login and not jump.identity_file:
        either = dict.fromkeys((*jump_login.identity_files, *present))
        jump_login = jump_login.model_copy(update={"identity_files": tuple(either)})
    port = int(options["port"][0])
    return Login(hostname=hostname, port=port, user=user, identity_files=present, jump=jump_login)


def _effective_options(spec: HostSpec) -> dict[str, list[str]]:
    config = Path.home() / ".ssh/config"
    argv = ["ssh", "-G", "-F", str(config) if config.is_file() else "none"]
    argv += ["-l", spec.user] if spec.user else []
    argv += ["-p", str(spec.port)] if spec.port else []
    try:
        done = subprocess.run(
            [*argv, "--", spec.name], stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
    except FileNotFoundError as error:
        raise BadInput("there is no ssh command here", "install the OpenSSH client") from error
    if done.returncode:
        problem = " ".join(done.stderr.split())
        raise BadInput(f"ssh cannot work out {spec.name}: {problem}", f"correct {config}")
    options: dict[str, list[str]] = {}
    for line in done.stdout.splitlines():
        key, _, value = line.partition(" ")
        options.setdefault(key, []).append(value)
    return options
