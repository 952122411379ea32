import contextlib
import json
import threading
from subprocess import CompletedProcess
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.errors import Failed
from orchestrator.node.host import docker_images
from orchestrator.node.host.docker_images import Found
from orchestrator.provision import images, inspection
from orchestrator.render.tasks import Task


def test_one_image_has_one_digest_though_two_image_stores_give_it_two_ids():
    found = {
        "a": Found("sha256:config", ["mirror/t@sha256:9", "team/t@sha256:1"]),
        "b": Found("sha256:1", ["team/t@sha256:1"]),
    }
    assert images.identify(found) == ["team/t@sha256:1"]


def test_an_image_that_was_copied_by_docker_load_is_known_by_its_id():
    found = {"a": Found("sha256:x", ["team/t@sha256:1"]), "b": Found("sha256:x")}
    assert images.identify(found) == ["sha256:x"]


ON_A_HOST = st.builds(
    Found, st.sampled_from(["sha256:x", "sha256:y"]), st.lists(st.sampled_from(["t@1", "t@2"]))
)


@given(st.lists(ON_A_HOST, min_size=1, max_size=4))
def test_every_host_finds_its_image_by_the_digests_in_any_order(hosts):
    digests = images.identify(dict(enumerate(hosts)))
    assert all({each.id, *each.digests} & set(digests) for each in hosts)
    assert images.identify(dict(enumerate(reversed(hosts)))) == digests


def test_hosts_with_the_same_problem_are_named_together_with_its_fix():
    limited = Found(problem="toomanyrequests: You have reached your pull rate limit.")
    full = Found(problem="write /var/lib/docker/tmp/x: no space left on device")
    found = {"a": limited, "b": Found("sha256:x"), "c": limited, "d": full}
    first, second = images.pull_problems("team/t:1", found)
    assert first.message.startswith("cannot pull team/t:1 on a, c: toomanyrequests")
    assert "docker login" in first.hint
    assert "on d:" in second.message
    assert "free space" in second.hint


@pytest.mark.parametrize(
    ("problem", "fix"),
    [
        ("error from registry: You have reached your unauthenticated pull rate limit", "raises"),
        ("unexpected status from HEAD request: 429 Too Many Requests", "raises"),
        ("unexpected status from HEAD request: 401 Unauthorized", "docker login REGISTRY"),
        ('error getting credentials - err: exec: "helper": executable file not found', "helper"),
    ],
)
def test_the_fix_follows_each_dockers_wording(problem, fix):
    assert fix in images.pull_problems("team/t:1", {"a": Found(problem=problem)})[0].hint


class Docker:
    """A host's images. The containerd store's id is the digest, and every name there has one."""

    def __init__(self, registry, store):
        self.registry, self.store, self.names, self.origins = registry, store, {}, {}

    def add(self, name, content, origin="Build"):
        self.names[name], self.origins[content] = content, origin

    def _id(self, content):
        return f"sha256:{content}" + ("-config" if self.store == "classic" else "")

    def _describe(self, content):
        names = [name for name, held in self.names.items() if held == content]
        if self.store == "classic":
            names = [name for name in names if "@" in name]
        repositories = {name.partition(":")[0].partition("@")[0] for name in names}
        digests = [f"{each}@sha256:{content}" for each in sorted(repositories)]
        origin = {self.origins[content]: [{}]} if self.store == "containerd" else None
        return {"Id": self._id(content), "RepoDigests": digests, "Identity": origin}

    def find(self, reference):
        for name, content in self.names.items():
            image = self._describe(content)
            if reference in (name, image["Id"], *image["RepoDigests"]):
                return content
        return None

    def pull(self, reference):
        repository, by_digest, content = reference.partition("@sha256:")
        pushed = [
            each
            for name, each in self.registry
            if name == reference
            or (by_digest and (name.split(":")[0], each) == (repository, content))
        ]
        if not pushed:
            return "manifest not found"
        self.add(reference, pushed[-1], "Pull")
        if self.store == "classic":
            self.add(f"{repository.split(':')[0]}@sha256:{pushed[-1]}", pushed[-1], "Pull")
        return ""

    def command(self, *argv, **_):
        if argv[0] == "tag":
            self.names[argv[2]] = self.find(argv[1])
        if argv[:2] != ("image", "inspect"):
            return CompletedProcess(argv, 0, "", "")
        content = self.find(argv[2])
        return CompletedProcess(
            argv, int(not content), json.dumps([content and self._describe(content)]), ""
        )


class Allocation:
    def __init__(self, store):
        self.registry = []
        self.hosts = {name: Docker(self.registry, store) for name in ("a", "b", "spare")}

    def provide(self, image, names=("a", "b"), pinned=()):
        """What dstack is given, and the image that each host would then start."""
        task = Task("task", "", {}, "", image, {"sshd": ["openssh-server"]})
        dstack = SimpleNamespace(credentials=SimpleNamespace(embedded=True))
        hosts = [SimpleNamespace(name=name, login=self.hosts[name]) for name in names]
        ready = images.provide(dstack, hosts, task, pinned)
        return ready, [self.hosts[name].find(ready.name) for name in names]


@pytest.fixture(params=["classic", "containerd", "containerd before API 1.53"])
def site(request, monkeypatch):
    here = threading.local()

    def remote(host, **_):
        here.docker = host
        return SimpleNamespace(call=lambda function, *arguments: function(*arguments))

    monkeypatch.setattr(images, "Remote", remote)
    monkeypatch.setattr(inspection, "connected", contextlib.nullcontext)
    monkeypatch.setattr(docker_images, "pull", lambda reference: here.docker.pull(reference))
    monkeypatch.setattr(docker_images, "_docker", lambda *argv: here.docker.command(*argv))
    return Allocation(request.param)


def test_a_second_run_names_the_image_as_the_first_did_so_a_spare_can_pull_it(site):
    site.registry.append(("rocm/t:1", "one"))
    first, _ = site.provide("rocm/t:1")
    second, _ = site.provide("rocm/t:1")
    assert second == first
    site.registry.append(("rocm/t:1", "two"))
    site.hosts["spare"].pull("rocm/t:1")
    assert site.provide("rocm/t:1", ("a", "spare"), second.digests) == (first, ["one", "one"])


def test_a_recovery_needs_no_registry_though_the_hosts_tag_has_moved(site):
    site.registry.append(("rocm/t:latest", "one"))
    first, _ = site.provide("rocm/t:latest")
    site.registry[:] = [("rocm/t:latest", "two")]
    for host in site.hosts.values():
        host.pull("rocm/t:latest")
    assert site.provide("rocm/t:latest", pinned=first.digests) == (first, ["one", "one"])


def test_a_recovery_refuses_another_image_of_the_same_name(site):
    site.registry.append(("rocm/t:1", "public"))
    for name in ("a", "b"):
        site.hosts[name].add("rocm/t:1", "own")
    first, _ = site.provide("rocm/t:1")
    with pytest.raises(Failed, match="on spare") as refusal:
        site.provide("rocm/t:1", ("a", "spare"), first.digests)
    assert f"docker save {first.name} |" in refusal.value.hint
    site.hosts["spare"].add(first.name, "own")
    assert site.provide("rocm/t:1", ("a", "spare"), first.digests) == (first, ["own", "own"])


def test_where_each_host_built_its_own_a_spare_uses_its_own_with_a_warning(site, monkeypatch):
    for name, host in site.hosts.items():
        host.add("rocm/t:1", f"of-{name}")
    first, _ = site.provide("rocm/t:1")
    warnings = []
    monkeypatch.setattr(images.log, "warning", lambda text, *parts: warnings.append(text % parts))
    assert site.provide("rocm/t:1", ("a", "spare"), first.digests)[1] == ["of-a", "of-spare"]
    assert warnings == ["spare has none of the run's images, so its rocm/t:1 is used"]


@pytest.mark.parametrize("image", ["rocm/t:latest", "rocm/t:1"])
def test_a_hosts_own_build_is_not_replaced_by_the_registrys(site, image):
    site.registry.append((image, "public"))
    for name, host in site.hosts.items():
        host.add(image, f"of-{name}")
    assert site.provide(image)[1] == ["of-a", "of-b"]


@pytest.mark.parametrize("site", ["classic", "containerd"], indirect=True)
@pytest.mark.parametrize(("image", "had"), [("rocm/t:latest", "ab"), ("rocm/t:1", "a")])
def test_a_new_run_gets_the_newest_of_latest_or_of_a_tag_that_differs(site, image, had):
    site.registry.append((image, "old"))
    site.provide(image, tuple(had))
    site.registry.append((image, "new"))
    assert site.provide(image)[1] == ["new", "new"]
