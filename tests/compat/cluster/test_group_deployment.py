"""The group's files in docker/ are valid, and what they give the members forms a group."""

import json
import urllib.request

import kubernetes_validate
import yaml

from harness import wait_until
from operations.test_deployment_files import DOCKER, as_flags, compose, pod_variables

SECRET = "a secret that is long enough"


def form_group(servers, tmp_path, environments):
    """Starts a member with each set of variables, with loopback ports in place of host names."""
    (tmp_path / "secret").write_text(SECRET)
    (listed,) = {variables["LEASEHOLD_CLUSTER"] for variables in environments}
    names = [peer.split("=")[0] for peer in listed.split(",")]
    here = [
        "--cluster=" + ",".join(f"{name}=127.0.0.1:{servers.free_port()}" for name in names),
        f"--cluster-secret-file={tmp_path / 'secret'}",
        "--sentinel-port=0",
        "--http-port=0",
        "--start-wait=1s",
    ]
    members = [servers.leasehold(*as_flags(variables), *here) for variables in environments]
    pages = [member.log().split("the status page is at ")[1].split("/")[2] for member in members]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def is_ready(page):
        try:
            return opener.open(f"http://{page}/readyz").status == 200
        except urllib.error.HTTPError:
            return False

    wait_until(lambda: all(map(is_ready, pages)), "every member to be ready")
    return dict(peer.split("=") for peer in listed.split(","))


def test_the_compose_file_forms_a_group(servers, tmp_path):
    variables = {"LEASEHOLD_PASSWORD": "sesame", "SECRET_FILE": str(tmp_path / "secret")}
    assert "your longest lease" in compose("compose.cluster.yaml", **variables).stderr
    done = compose("compose.cluster.yaml", LEASEHOLD_START_WAIT="60s", **variables)
    assert done.returncode == 0, done.stderr
    services = json.loads(done.stdout)["services"]
    assert len({service["volumes"][0]["source"] for service in services.values()}) == 3
    for service in services.values():
        path = service["environment"]["LEASEHOLD_CLUSTER_SECRET_FILE"]
        assert path == f"/run/secrets/{service['secrets'][0]['source']}"
        assert service["stop_grace_period"] == "1m15s"
    environments = [each["environment"] for each in services.values()]
    peers = form_group(servers, tmp_path, environments)
    assert peers == {name: f"{name}:7379" for name in services}


def test_the_stateful_set_forms_a_group_by_itself_and_keeps_its_majority(servers, tmp_path):
    documents = list(yaml.safe_load_all((DOCKER / "kubernetes-cluster.yaml").read_text()))
    for document in documents:
        kubernetes_validate.validate(document, kubernetes_validate.latest_version(), strict=True)
    name, spec = documents[-1]["metadata"]["name"], documents[-1]["spec"]
    variables = pod_variables(spec["template"]["spec"], tmp_path)
    pods = [f"{name}-{number}" for number in range(spec["replicas"])]
    environments = [variables | {"LEASEHOLD_NODE": pod} for pod in pods]
    peers = form_group(servers, tmp_path, environments)
    assert peers == {pod: f"{pod}.{spec['serviceName']}:7379" for pod in pods}
    # No pod is ready before the group is formed, so none may wait for another.
    (headless,) = [each for each in documents if each["metadata"]["name"] == spec["serviceName"]]
    assert headless["spec"]["publishNotReadyAddresses"]
    assert spec["podManagementPolicy"] == "Parallel"
    # A rolling update would ignore the budget.
    assert spec["updateStrategy"] == {"type": "OnDelete"}
    (budget,) = [each["spec"] for each in documents if each["kind"] == "PodDisruptionBudget"]
    assert budget == {"maxUnavailable": 1, "selector": spec["selector"]}
    apart = spec["template"]["spec"]["affinity"]["podAntiAffinity"]
    assert apart["requiredDuringSchedulingIgnoredDuringExecution"] == [
        {"topologyKey": "kubernetes.io/hostname", "labelSelector": spec["selector"]}
    ]
