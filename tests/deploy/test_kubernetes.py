"""The manifests, before a real API server and its controllers. No pod runs; test_pods.py has the kubelet."""

import functools
import json
import signal

import pytest
from kubernetes_cluster import ControlPlane, copy_manifests
from roots import output_of, poll

from harness.network import Network
from harness.processes import ROOT


@pytest.fixture(scope="module")
def kubectl(module_belfry):
    return ControlPlane(module_belfry, "taint-eviction-controller").kubectl


@pytest.fixture
def manifests(belfry):
    return copy_manifests(belfry)


@pytest.mark.parametrize("variant", ["base", "hosts", "gpu", "torch"])
def test_pods_are_admitted_and_workers_scale(kubectl, manifests, variant):
    kubectl("create", "namespace", variant)
    kubectl("label", "namespace", variant, "pod-security.kubernetes.io/enforce=restricted")
    kubectl("-n", variant, "apply", "--validate=strict", "--warnings-as-errors", "-k", manifests / variant)

    def pods(count):
        items = json.loads(kubectl("-n", variant, "get", "pods", "-o", "json"))["items"]
        return len(items) == count and [item["spec"] for item in items]

    specs = poll(lambda: pods(4), "two servers and two workers")
    assert {spec.get("hostname") for spec in specs} == {"belfry-chief", "belfry-servers-0", None}
    assert not any(spec["enableServiceLinks"] for spec in specs)
    kubectl("-n", variant, "patch", "job", "belfry-workers", "-p", '{"spec": {"parallelism": 3}}')
    specs = poll(lambda: pods(5), "a third worker")
    workers = [spec for spec in specs if spec["containers"][0]["name"] == "worker"]
    assert len(workers) == 3
    sidecars = [sidecar["name"] for sidecar in workers[0].get("initContainers", [])]
    expected = (["feeder"], True, "worker") if variant == "base" else ([], None, "host")
    assert (
        sidecars,
        workers[0].get("shareProcessNamespace"),
        workers[0]["containers"][0]["args"][0],
    ) == expected
    modes = kubectl("-n", variant, "get", "pvc", "-o=jsonpath={.items[*].spec.accessModes[*]}")
    assert set(modes.split()) == {"ReadWriteMany" if variant == "gpu" else "ReadWriteOnce"}
    limits = workers[0]["containers"][0]["resources"]["limits"]
    assert limits == {"base": {"cpu": "2"}, "gpu": {"nvidia.com/gpu": "8"}}.get(variant, {"cpu": "3"})


def test_a_copy_of_the_first_releases_gpu_overlay_is_still_admitted(kubectl, manifests):
    (manifests / "mine").mkdir()
    for name in ("kustomization.yaml", "workers.yaml"):
        text = output_of("git", "-C", ROOT, "show", f"8243077:deploy/kubernetes/gpu/{name}")
        (manifests / "mine" / name).write_text(text)
    kubectl(
        "apply", "--dry-run=server", "--validate=strict", "--warnings-as-errors", "-k", manifests / "mine"
    )


class Namespace:
    """The base manifests, with the test in the place of the scheduler and the kubelets."""

    def __init__(self, kubectl, manifests, name):
        self.kubectl = functools.partial(kubectl, "-n", name)
        kubectl("create", "namespace", name)
        self.kubectl("apply", "-k", manifests / "base")

    def create(self, kind, name, **fields):
        item = {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}} | fields
        self.kubectl("create", "-f", "-", input=json.dumps(item))

    def wait_for_pod(self, component, other_than=None):
        def find():
            names = self.kubectl("get", "pods", f"-l=app.kubernetes.io/component={component}", "-o=name")
            return {name.removeprefix("pod/") for name in names.split()} - {other_than}

        return poll(find, f"a new pod for the {component}").pop()

    def report(self, pod, **status):
        self.kubectl("patch", "pod", pod, "--subresource=status", "-p", json.dumps({"status": status}))


def test_the_servers_of_a_lost_node_are_replaced_while_it_stays_lost(kubectl, manifests):
    """Nobody confirms the end of the old pods. By default, they would not even be evicted for 300 s."""
    space = Namespace(kubectl, manifests, "lost-node")
    space.create("Node", "doomed")
    pods = {component: space.wait_for_pod(component) for component in ("chief", "server")}
    for pod in pods.values():
        space.create("Binding", pod, target={"kind": "Node", "name": "doomed"})
        space.report(pod, phase="Running")
    kubectl("taint", "node", "doomed", "node.kubernetes.io/unreachable:NoExecute")
    for component, pod in pods.items():
        space.wait_for_pod(component, other_than=pod)


def test_a_server_that_gave_up_on_the_chief_is_started_again(kubectl, manifests):
    space = Namespace(kubectl, manifests, "gave-up")
    pod = space.wait_for_pod("server")
    ended = {"name": "ps", "state": {"terminated": {"exitCode": 1}}}
    space.report(pod, phase="Failed", containerStatuses=[ended])
    space.wait_for_pod("server", other_than=pod)


@pytest.mark.parametrize("family", ["IPv4", "IPv6"])
def test_the_pods_commands_train(kubectl, belfry, manifests, family):
    """Each pod's arguments and variables, on a host of its own."""
    items = json.loads(kubectl("apply", "-k", manifests / "base", "--dry-run=client", "-o", "json"))["items"]
    shared = next(item["data"] for item in items if item["kind"] == "ConfigMap")
    shared |= {"BELFRY_KEY": manifests / "base/cluster.key", "BELFRY_STEPS": 5, "BELFRY_EVAL_SAMPLES": 100}
    network = Network(belfry, ipv4=family == "IPv4", ipv6=family == "IPv6")
    processes = []
    for number, job in enumerate(item for item in items if item["kind"] == "Job"):
        pod, host = job["spec"]["template"]["spec"], network.add_host(f"pod{number}")
        if "hostname" in pod:
            network.point_name(pod["hostname"], host)
        for container in pod.get("initContainers", []) + pod["containers"]:
            env = shared | {each["name"]: each.get("value", "") for each in container.get("env", [])}
            words = [word.replace("=/runs", "=runs") for word in container["args"]]
            processes.append(belfry.start(*words, env=env, prefix=host.prefix))
            # The kubelet probes the pod's address.
            address = f"[{host.address}]:{container['livenessProbe']['httpGet']['port']}"
            probe = functools.partial(belfry.run, "status", probe=address, prefix=host.prefix, status=None)
            poll(lambda probe=probe: probe().returncode == 0, f"health at {address}", processes[-1])
            if words[0] == "feeder":  # So that the job cannot end before the worker has been probed.
                processes[-1].signal(signal.SIGSTOP)
    assert len(processes) == 4
    for process in processes:
        process.signal(signal.SIGCONT)
    for process in processes:
        process.wait(0)
    assert (belfry.folder / "runs/job/model.safetensors").exists()
