"""A pod that is itself in another cluster, and people who sign in to a registry that the chart set up."""

import json
from urllib.parse import parse_qsl, urlsplit

from testbed.charts import CHARTS
from testbed.http import answers, connect
from testbed.lab import images
from testbed.lab.cluster import GATEWAY
from testbed.lab.workloads import PORT
from testbed.oidc import CLIENT_ID, challenge_of, tls_issuer

# Reads what it may and what it may not from the other cluster, once that accepts the token.
CALL = """
import httpx, os, ssl, subprocess, time
while (exchanged := subprocess.run(["cluster-registry", "exchange", "--audience=cluster-2"], stdout=-1)).returncode:
    time.sleep(1)
headers = {"Authorization": b"Bearer " + exchanged.stdout.strip()}
tls = ssl.create_default_context(cadata=os.environ["PEER_CA"])
with httpx.Client(base_url=os.environ["PEER"], headers=headers, verify=tls) as peer:
    while peer.get("/api").status_code == 401:
        time.sleep(1)
    print(peer.get("configmaps/greeting").json()["data"]["text"], peer.get("secrets").json()["message"], sep="\\n")
"""


def test_a_pod_calls_another_members_api_server_as_itself(lab, namespace):
    home, peer = lab.clusters
    ca = lab.ca_file.read_text()
    peer.trust_issuers([{"url": lab.url, "audiences": [peer.name], "certificateAuthority": ca}])
    user = f"workload:default:{lab.get(f'/v1/clusters/{home.name}')['id']}:{namespace}:default"
    peer.kubectl("-n", namespace, "create", "configmap", "greeting", "--from-literal=text=hello")
    peer.kubectl("-n", namespace, "create", "role", "reader", "--verb=get", "--resource=configmaps")
    peer.kubectl("-n", namespace, "create", "rolebinding", "reader", "--role=reader", f"--user={user}")

    home.kubectl("-n", namespace, "create", "configmap", "registry", f"--from-file={lab.ca_file}")
    folder = "/var/run/secrets/cluster-registry"
    env = {
        "CLUSTER_REGISTRY_URL": lab.url,
        "CLUSTER_REGISTRY_CA_FILE": f"{folder}/ca.crt",
        "PEER_CA": (peer.directory / "apiserver.crt").read_text(),
        "PEER": f"{peer.url}/api/v1/namespaces/{namespace}/",
    }
    container = {
        "name": "main",
        "image": f"{images.PRODUCT}:{images.product_tag()}",
        "command": ["python", "-c", CALL],
        "env": [{"name": name, "value": value} for name, value in env.items()],
        "volumeMounts": [{"name": "identity", "mountPath": folder}],
    }
    token = {"serviceAccountToken": {"audience": f"{lab.url}/v1/clusters/{home.name}", "path": "token"}}
    volume = {"name": "identity", "projected": {"sources": [token, {"configMap": {"name": "registry"}}]}}
    spec = {"restartPolicy": "Never", "containers": [container], "volumes": [volume]}
    home.api.create(
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "caller", "namespace": namespace}, "spec": spec}
    )

    lab.wait(lambda: home.pods(namespace)[0]["status"]["phase"] in ("Succeeded", "Failed"), "the pod to end")
    log = home.kubectl("-n", namespace, "logs", "caller").stdout
    assert f'hello\nsecrets is forbidden: User "{user}" cannot list' in log, log


def test_the_chart_sets_up_oidc_sign_in_a_sidecar_and_a_volume(lab, namespace):
    cluster, url = lab.clusters[0], f"https://cluster-registry.{namespace}.svc"
    issuer_socket, socket = (lab.directory / f"{namespace}-{name}.sock" for name in ("issuer", "registry"))
    port = 20000 + int(namespace[-3:], 16)  # A lab that is kept running still has an earlier run's.
    lab.shell.spawn("socat", f"TCP-LISTEN:{port},fork", f"UNIX:{issuer_socket}", log=lab.directory / "socat.log")
    cluster.add_volume(namespace)
    cluster.kubectl("-n", namespace, "create", "secret", "generic", "oidc", "--from-literal=client-secret=s3cret")
    cluster.kubectl("-n", namespace, "create", "configmap", "extra", "--from-literal=ca.crt=mounted")
    mount = {"name": "extra", "mountPath": "/extra"}
    proxy = {"name": "proxy", "image": images.BUSYBOX, "command": ["httpd", "-f", f"-p{PORT}", "-h/extra"]}

    with tls_issuer(f"https://{GATEWAY}:{port}", issuer_socket) as issuer:
        issuer.client_secret, issuer.redirect_uris = "s3cret", [f"{url}/"]
        issuer.person = {"email": "user-1@example.com", "groups": None}
        oidc = {"issuer": issuer.url, "audience": CLIENT_ID, "ca": issuer.ca, "usernameClaim": "email"}
        oidc |= {"clientSecret": {"secretName": "oidc"}, "roles": [{"user": "user-1@example.com", "role": "admin"}]}
        values = {
            "image": {"repository": images.PRODUCT, "tag": images.product_tag()},
            "resources": {"requests": None},
            "oidc": oidc,
            "serviceAccount": {"create": True},
            "extraVolumes": [{"name": "extra", "configMap": {"name": "extra"}}],
            "extraVolumeMounts": [mount],
            "sidecars": [proxy | {"volumeMounts": [mount]}],
        }
        release = ("cluster-registry", CHARTS / "cluster-registry", f"--namespace={namespace}", "--values=-")
        cluster.helm("install", *release, stdin=json.dumps(values))
        cluster.wait_for_rollout(namespace, "cluster-registry")
        [pod] = cluster.pods(namespace)
        read = ("-n", namespace, "exec", "deploy/cluster-registry", "--", "cat")
        assert cluster.kubectl(*read, "/extra/ca.crt").stdout == "mounted"
        assert len(pod["status"]["containerStatuses"]) == 2
        (ca_file := socket.with_suffix(".crt")).write_text(cluster.kubectl(*read, "/data/ca.crt").stdout)
        target = f"TCP:{pod['status']['podIP']}:8443"
        lab.shell.spawn("socat", f"UNIX-LISTEN:{socket},fork", target, log=lab.directory / "socat.log")
        lab.wait(lambda: answers(f"{url}/readyz", ca_file, via=socket), "the registry")

        with connect(url, ca_file, via=socket) as browser:
            request, verifier = browser.get("/console/sign-in/request").json(), "v" * 43
            query = dict(parse_qsl(urlsplit(request["endpoint"]).query)) | {
                "response_type": "code",
                "client_id": request["clientId"],
                "redirect_uri": f"{url}/",
                "state": "s",
                "nonce": challenge_of(f"nonce.{verifier}"),
                "code_challenge": challenge_of(verifier),
                "code_challenge_method": "S256",
            }
            code = dict(parse_qsl(urlsplit(issuer.authorize(query)).query))["code"]
            redemption = {"code": code, "codeVerifier": verifier, "redirectUri": f"{url}/"}
            token = browser.post("/console/sign-in", json=redemption).json()["token"]
            who = browser.get("/v1/whoami", headers={"Authorization": f"Bearer {token}"}).json()
            assert (who["name"], who["role"]) == ("user-1@example.com", "admin")
