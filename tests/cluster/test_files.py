"""The files in cluster/, against the schemas of the tools that read them."""

import json
import os
import re
import shlex
from pathlib import Path

import botocore.session
import jsonschema
import pytest
import yaml
from botocore.validate import validate_parameters
from ray.autoscaler._private.util import prepare_config, validate_config

from transnets.jobs.placement import Nodes, groups_of

CLUSTER = Path(__file__).parents[2] / "cluster"
AWS = yaml.safe_load((CLUSTER / "aws.yaml").read_text())
DOCKERFILE = (CLUSTER / "Dockerfile").read_text()
MANUAL = "".join((CLUSTER.parent / f"docs/{page}.md").read_text() for page in ("cluster", "storage"))


def manifests(kind):
    documents = [d for file in CLUSTER.glob("kuberay/*.yaml") for d in yaml.safe_load_all(file.read_text())]
    return [document for document in documents if document.get("kind") == kind]


def pods():
    [cluster], [tensorboard] = manifests("RayCluster"), manifests("Deployment")
    groups = [cluster["spec"]["headGroupSpec"], *cluster["spec"]["workerGroupSpecs"], tensorboard["spec"]]
    return [group["template"] for group in groups]


def strict(schema):
    """kubectl refuses unknown fields, which a JSON schema allows unless it says otherwise."""
    if not isinstance(schema, dict):
        return schema
    closed = schema.get("type") == "object" and "properties" in schema
    opened = {key: strict(value) for key, value in schema.items()}
    return {"additionalProperties": False} | opened if closed else opened


@pytest.fixture(scope="module")
def kuberay_schemas():
    if "KUBERAY_CRDS" not in os.environ:
        pytest.skip("set KUBERAY_CRDS to ray-operator/config/crd/bases in a checkout of KubeRay")
    schemas = {}
    for name in ("rayclusters", "rayjobs"):
        spec = yaml.safe_load(Path(os.environ["KUBERAY_CRDS"], f"ray.io_{name}.yaml").read_text())["spec"]
        for version in spec["versions"]:
            key = f"{spec['group']}/{version['name']}", spec["names"]["kind"]
            schemas[key] = strict(version["schema"]["openAPIV3Schema"])
    return schemas


@pytest.mark.parametrize(("kind", "count"), [("RayCluster", 1), ("RayJob", 2)])
def test_kuberay_accepts_the_manifests_and_would_catch_a_typo(kuberay_schemas, kind, count):
    assert len(manifests(kind)) == count
    for manifest in manifests(kind):
        validator = jsonschema.Draft4Validator(kuberay_schemas[manifest["apiVersion"], kind])
        validator.validate(manifest)
        assert not validator.is_valid(manifest | {"spec": manifest["spec"] | {"entryPoint": "x"}})


def test_every_pod_is_a_valid_pod(kuberay_schemas):
    head = kuberay_schemas["ray.io/v1", "RayCluster"]["properties"]["spec"]["properties"]["headGroupSpec"]
    validator = jsonschema.Draft4Validator(head["properties"]["template"])
    assert [error.message for pod in pods() for error in validator.iter_errors(pod)] == []


def test_every_pod_knows_the_storage_and_can_get_credentials():
    [settings], [account] = manifests("ConfigMap"), manifests("ServiceAccount")
    assert settings["data"]["TRANSNETS_STORAGE"].startswith("s3://")
    for pod in pods():
        assert pod["spec"]["serviceAccountName"] == account["metadata"]["name"]
        assert pod["spec"]["containers"][0]["envFrom"] == [
            {"configMapRef": {"name": settings["metadata"]["name"]}},
            {"secretRef": {"name": "transnets-s3", "optional": True}},
        ]


def test_the_jobs_name_the_cluster_and_it_names_the_pinned_ray():
    [cluster] = manifests("RayCluster")
    assert f"ray=={cluster['spec']['rayVersion']}\n" in (CLUSTER.parent / "constraints.txt").read_text()
    for job in manifests("RayJob"):
        assert job["spec"]["clusterSelector"] == {"ray.io/cluster": cluster["metadata"]["name"]}


def test_tokens_are_on_and_no_dashboard_faces_the_world():
    [cluster] = manifests("RayCluster")
    assert cluster["spec"]["authOptions"]["mode"] == AWS["auth_mode"] == "token"
    assert cluster["spec"]["headGroupSpec"]["serviceType"] == "ClusterIP"
    assert manifests("Service") + manifests("Ingress") == []
    assert "--dashboard-host=127.0.0.1" in shlex.split(AWS["head_start_ray_commands"][-1])


def test_ray_accepts_the_vm_file():
    config = prepare_config(AWS)
    validate_config(config)
    assert config["head_setup_commands"] == config["worker_setup_commands"] == []
    assert any("TRANSNETS_STORAGE=s3://" in option for option in config["docker"]["run_options"])


def variables(role):
    """What `ray up` gives the container of a head or of a worker."""
    options = AWS["docker"]["run_options"] + AWS["docker"].get(f"{role}_run_options", [])
    return dict(re.findall(r"--env (\w+)=(\S+)", " ".join(options)))


def test_workers_see_their_gpus_and_no_pod_sees_those_of_others():
    assert variables("worker")["NVIDIA_VISIBLE_DEVICES"] == "all"
    assert "NVIDIA_VISIBLE_DEVICES" not in DOCKERFILE
    assert "LD_LIBRARY_PATH=/usr/local/nvidia/lib64" in DOCKERFILE


@pytest.mark.parametrize("role", ["head", "worker"])
def test_a_vm_can_be_started_twice_and_asks_again_for_credentials(role, monkeypatch):
    assert AWS[f"{role}_start_ray_commands"][0] == "ray stop"
    for name, value in variables(role).items():
        monkeypatch.setenv(name, value)
    assert botocore.session.Session().get_config_variable("metadata_service_num_attempts") > 1


def test_the_image_is_built_for_the_nodes():
    for text in (DOCKERFILE, MANUAL):
        assert re.findall(r"docker build (\S+ \S+)", text) == ["--platform linux/amd64"]


def test_the_image_has_the_projects_python():
    version = (CLUSTER.parent / ".python-version").read_text().strip()
    assert f"FROM python:{version}-" in DOCKERFILE


def test_kuberay_is_told_the_autoscaler_that_ray_runs():
    [cluster] = manifests("RayCluster")
    assert cluster["spec"]["autoscalerOptions"]["version"] == "v2"


def test_s3_accepts_the_manuals_lifecycle_rule():
    [rules] = re.findall(r"--lifecycle-configuration '(.*?)'", MANUAL, re.DOTALL)
    call = (
        botocore.session.Session().get_service_model("s3").operation_model("PutBucketLifecycleConfiguration")
    )
    validate_parameters({"Bucket": "b", "LifecycleConfiguration": json.loads(rules)}, call.input_shape)


def test_the_launchers_limits_are_understood():
    assert groups_of(prepare_config(AWS)) == (Nodes(0, 0), Nodes(48, 4, number=4))
