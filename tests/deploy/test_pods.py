"""The manifests as real pods, under a kubelet and containerd."""

import json
import time

import pytest
from kubernetes_cluster import ControlPlane, Names, copy_manifests, node
from roots import assert_torch_demo_undisturbed, build_image, old_torch

from harness import assert_undisturbed, last_step, read_metrics, wait_until

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def control(module_belfry):
    images = [build_image("cpu"), build_image("torch")]
    control = ControlPlane(module_belfry, "endpointslice,persistentvolume-binder,garbagecollector")
    with node(control, images):
        control.names = Names(control)
        yield control


class Deployment:
    """An overlay on one of the variants, which fits the pods on a small node and gives the claims folders."""

    def __init__(self, control, belfry, variant, options=(), workers_patch=()):
        self.control, self.variant = control, variant
        manifests = copy_manifests(belfry)
        control.kubectl("create", "namespace", variant)
        self.runs = [self.add_volume(belfry.folder, claim) for claim in ("belfry-runs", "belfry-heir")]
        small = [
            {
                "op": "replace",
                "path": "/spec/template/spec/containers/0/resources/requests/cpu",
                "value": "100m",
            }
        ]
        overlay = {
            "resources": [f"../{variant}"],
            "patches": [
                {"target": {"kind": "Job"}, "patch": json.dumps(small)},
                {"target": {"name": "belfry-workers"}, "patch": json.dumps([*small, *workers_patch])},
            ],
            "configMapGenerator": [{"name": "belfry-options", "behavior": "merge", "literals": [*options]}],
        }
        (manifests / "test").mkdir()
        (manifests / "test/kustomization.yaml").write_text(json.dumps(overlay))
        self.kubectl("apply", "-k", manifests / "test")

    def kubectl(self, *words, **options):
        return self.control.kubectl("-n", self.variant, *words, **options)

    def add_volume(self, parent, claim):
        (parent / claim).mkdir()
        (parent / claim).chmod(0o777)
        spec = {
            "capacity": {"storage": "20Gi"},
            "accessModes": ["ReadWriteOnce"],
            "hostPath": {"path": str(parent / claim)},
            "claimRef": {"namespace": self.variant, "name": claim},
        }
        volume = {
            "apiVersion": "v1",
            "kind": "PersistentVolume",
            "metadata": {"name": f"{self.variant}-{claim}"},
        }
        self.kubectl("create", "-f", "-", input=json.dumps(volume | {"spec": spec}))
        return parent / claim / "job"

    def wait(self, condition, what):
        return wait_until(
            lambda: condition() or self.control.names.update() or time.sleep(1), what, timeout=600
        )

    def newest_run(self):
        return max(self.runs, key=last_step)

    def wait_for_steps_on(self, workers):
        step = last_step(self.newest_run()) + 3

        def reached():
            records = read_metrics(self.newest_run(), "step")[-1:]
            return records and records[0]["step"] >= step and records[0]["workers"] == workers

        self.wait(reached, f"step {step} on {workers} workers")

    def pods(self, component):
        selectors = f"-l=app.kubernetes.io/component={component}", "--field-selector=status.phase=Running"
        return self.kubectl("get", "pods", *selectors, "-o=name").split()

    def replace(self, component):
        """Deletes one pod, and waits for its successor to run."""
        before = self.pods(component)
        self.kubectl("delete", before[0])
        self.wait(lambda: len(self.pods(component)) == len(before), f"a new pod for the {component}")

    def stop(self):
        stop = ["belfry", "stop", "--join=belfry-chief:7464,belfry-servers:7465"]
        self.kubectl("exec", self.pods("worker")[0], "--", *stop, status=None)  # Its pod may end first.
        states = ["get", "jobs", "-o=jsonpath={.items[*].status.conditions[?(@.type=='Complete')].status}"]
        self.wait(lambda: self.kubectl(*states) == "True True True", "three complete Jobs")


def assert_no_step_repeated(run):
    steps = [record["step"] for record in read_metrics(run, "step")]
    assert steps == list(range(1, len(steps) + 1))


def test_the_demo_goes_on_when_a_workers_pod_and_the_chiefs_are_deleted(control, belfry):
    job = {"recipe": "fashion-mnist", "epochs": 1000, "batch": 16, "towers": 2}
    options = [f"BELFRY_{name.upper()}={value}" for name, value in job.items()]
    pods = Deployment(control, belfry, "hosts", [*options, "BELFRY_THREADS=1"])
    pods.wait_for_steps_on(2)
    for component in ("worker", "chief"):
        pods.replace(component)
        pods.wait_for_steps_on(2)
    pods.stop()
    assert_no_step_repeated(pods.newest_run())
    assert_undisturbed(belfry, pods.newest_run(), job)


def test_a_pytorch_script_goes_on_when_a_pod_is_deleted(control, belfry):
    pod, folder = "/spec/template/spec", str(old_torch())
    patch = {
        f"{pod}/containers/0/args/-": "1000000",
        f"{pod}/containers/0/volumeMounts/-": {"name": "torch", "mountPath": folder, "readOnly": True},
        f"{pod}/volumes/-": {"name": "torch", "hostPath": {"path": folder}},
    }
    additions = [{"op": "add", "path": path, "value": value} for path, value in patch.items()]
    pods = Deployment(control, belfry, "torch", ["BELFRY_THREADS=1"], additions)
    pods.wait_for_steps_on(2)
    pods.replace("worker")
    pods.wait_for_steps_on(2)
    pods.stop()
    assert_no_step_repeated(pods.newest_run())
    assert_torch_demo_undisturbed(belfry, pods.newest_run())
