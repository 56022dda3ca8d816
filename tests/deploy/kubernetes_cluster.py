"""A Kubernetes cluster of one node, inside namespaces, control groups and folders that end with the test."""

import contextlib
import json
import os
import shutil
import uuid
from pathlib import Path

from roots import buildah, output_of, poll, require

from harness import wait_until
from harness.network import Network
from harness.processes import ROOT

SERVER = "https://localhost:6443"
DNS_ADDRESS = "10.88.0.1"

# Joins the test's control groups, and runs the rest of its arguments with those as the only ones to be seen.
ENTER_GROUPS = 'for group in $GROUPS_TO_ENTER; do echo $$ >"$group/cgroup.procs"; done; exec "$@"'
# The node's first process. The kubelet would tune the kernel for the whole machine, so it gets plain files.
BE_NODE = """
    for group in $GROUPS_TO_ENTER; do mount --bind "$group" "${group%/*}"; done
    for folder in /proc/sys/vm /proc/sys/kernel /sys/module; do mount --bind -o ro $folder $folder; done
    for folder in /run /var/lib /var/log /opt; do mount -t tmpfs none $folder; done
    for setting in vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops \\
        kernel/keys/root_maxkeys kernel/keys/root_maxbytes; do
        echo 0 >/run/${setting##*/}
        mount --bind /run/${setting##*/} /proc/sys/$setting
    done
    mount --make-rshared /
    containerd --config containerd.toml &
    until ctr version >/dev/null 2>&1; do sleep 0.2; done
    for image in *.tar; do ctr -n k8s.io images import "$image"; done
    kubelet --kubeconfig=config --config=kubelet.json --cert-dir=/run/certs --node-ip="$0" \
        --volume-plugin-dir=/run/plugins &
    wait
"""


def copy_manifests(belfry):
    """Returns a copy of deploy/kubernetes with a new key."""
    folder = belfry.folder / "manifests"
    shutil.copytree(ROOT / "deploy/kubernetes", folder, ignore=shutil.ignore_patterns("*.key"))
    belfry.run("keygen", folder / "base/cluster.key")
    return folder


class ControlPlane:
    """The API server and some of its controllers."""

    def __init__(self, belfry, controllers):
        require("etcd", "kube-apiserver", "kube-controller-manager", "kubectl", "openssl")
        self.folder = folder = belfry.folder
        self.network = Network(belfry)
        self.host = self.network.add_host("control")
        output_of("openssl", "genrsa", "-out", folder / "accounts.key", "2048")
        (folder / "tokens.csv").write_text("test,test,1,system:masters\n")
        cluster = {"server": SERVER, "certificate-authority": str(folder / "certs/apiserver.crt")}
        config = {
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": "test"}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        (folder / "config").write_text(json.dumps(config))
        etcd = self.start("etcd --unsafe-no-fsync")
        server = self.start(
            f"kube-apiserver --etcd-servers=http://127.0.0.1:2379 --advertise-address={self.host.address} "
            f"--cert-dir=certs --token-auth-file=tokens.csv --service-account-issuer={SERVER} "
            "--service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key "
            "--service-cluster-ip-range=10.96.0.0/24 --watch-cache=false "
            "--kubelet-preferred-address-types=InternalIP"
        )
        poll(lambda: self.kubectl("get", "--raw=/readyz", status=None) == "ok", "API server", etcd, server)
        # Eviction needs the nodes' own controller, which must not undo the taints that a test sets.
        self.start(
            "kube-controller-manager --kubeconfig=config --leader-elect=false --node-monitor-period=1h "
            f"--controllers=job,serviceaccount,node-lifecycle-controller,{controllers}"
        )

    def start(self, command):
        return self.network.keep([*self.host.prefix, *command.split()], command.split()[0])

    def kubectl(self, *words, **options):
        own = [f"--kubeconfig={self.folder}/config", f"--cache-dir={self.folder}/cache"]
        return output_of(*self.host.prefix, "kubectl", *own, *words, **options)


@contextlib.contextmanager
def control_groups():
    """A new group in each hierarchy."""
    mounts = [line.split() for line in Path("/proc/mounts").read_text().splitlines()]
    name = f"belfry-test-{uuid.uuid4().hex[:8]}"
    groups = [Path(mount[1], name) for mount in mounts if mount[2] in ("cgroup", "cgroup2")]

    def remove(group):
        with contextlib.suppress(OSError):  # Its processes are still ending.
            for folder, _, _ in os.walk(group, topdown=False):
                os.rmdir(folder)
        return not group.exists()

    try:
        for group in groups:
            group.mkdir()
            for limit in ("cpuset.cpus", "cpuset.mems"):
                if (group.parent / limit).exists():
                    (group / limit).write_text((group.parent / limit).read_text())
        yield groups
    finally:
        wait_until(lambda: all(map(remove, groups)), "the removal of the control groups")


def write_node_files(folder):
    (folder / "cni").mkdir()
    addresses = {"type": "host-local", "subnet": f"{DNS_ADDRESS[:-1]}0/24"}
    bridge = {
        "type": "bridge",
        "bridge": "pods",
        "isGateway": True,
        "isDefaultGateway": True,
        "ipam": addresses,
    }
    (folder / "cni/pods.conf").write_text(json.dumps({"cniVersion": "1.0.0", "name": "pods"} | bridge))
    (folder / "containerd.toml").write_text(f"""
        version = 2
        [plugins."io.containerd.grpc.v1.cri"]
        sandbox_image = "localhost/pause:latest"
        restrict_oom_score_adj = true
        disable_apparmor = true
        cni = {{bin_dir = "/usr/lib/cni", conf_dir = "{folder}/cni"}}
    """)
    kubelet = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
        "authorization": {"mode": "AlwaysAllow"},
        "clusterDNS": [DNS_ADDRESS],
        "clusterDomain": "cluster.local",
        "resolvConf": "",
        "failSwapOn": False,
        "makeIPTablesUtilChains": False,
        "evictionHard": {"memory.available": "0%"},
    }
    (folder / "kubelet.json").write_text(json.dumps(kubelet))


@contextlib.contextmanager
def node(control, images):
    """Runs containerd, a kubelet and the scheduler on the control plane's host, with these images."""
    require("containerd", "kubelet", "kube-scheduler", "dnsmasq")
    folder = control.folder
    container = buildah("from", "--pull-never", images[0]).split()[-1]
    buildah("config", '--entrypoint=["tini", "--", "sleep", "infinity"]', "--cmd=", container)
    buildah("commit", "--rm", container, "localhost/pause")
    names = {image: f"docker.io/library/{image}" for image in images} | {"pause": "localhost/pause:latest"}
    for number, (image, name) in enumerate(names.items()):
        buildah("push", image, f"docker-archive:{folder}/{number}.tar:{name}")
    write_node_files(folder)
    control.host.run("ip", "link", "add", "pods", "up", "type", "bridge")
    control.host.run("ip", "address", "add", f"{DNS_ADDRESS}/24", "dev", "pods")
    control.start("kube-scheduler --kubeconfig=config --leader-elect=false --secure-port=0")
    with control_groups() as groups:
        isolated = ["unshare", "--cgroup", "--mount", "--pid", "--mount-proc", "--kill-child"]
        command = ["sh", "-ec", ENTER_GROUPS, "sh", *isolated, "sh", "-ec", BE_NODE, control.host.address]
        env = os.environ | {"GROUPS_TO_ENTER": " ".join(map(str, groups))}
        first = control.network.keep([*control.host.prefix, *command], "node", env=env)
        try:
            wait_until(lambda: "Started kubelet" in first.stderr, "the kubelet", first, timeout=900)
            poll(lambda: " Ready " in control.kubectl("get", "nodes"), "a ready node", first)
            yield
        finally:
            first.kill()
            for archive in folder.glob("*.tar"):
                archive.unlink()


class Names:
    """Stands in for the cluster's DNS: dnsmasq serves the addresses that each Service lists."""

    def __init__(self, control):
        self.control, self.folder = control, control.folder / "names"
        self.folder.mkdir()
        only_ours = "--conf-file=/dev/null --no-resolv --no-hosts --local=/#/"
        control.start(f"dnsmasq --no-daemon {only_ours} --hostsdir={self.folder}")

    def update(self):
        lines = [
            f"{address} {item['metadata']['labels']['kubernetes.io/service-name']}."
            f"{item['metadata']['namespace']}.svc.cluster.local\n"
            for item in json.loads(self.control.kubectl("get", "endpointslices", "-A", "-o=json"))["items"]
            for endpoint in item["endpoints"] or []
            for address in endpoint["addresses"]
        ]
        (self.folder / "services").write_text("".join(lines))
