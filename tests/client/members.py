"""Members that join and report by the agent protocol, with no cluster behind them."""

from registry.schema import agent, jose
from registry.schema.trust import JoinTokenText
from testbed.http import checked

RUN = "0123456789abcdef"


def join(server, name, token=None, **state):
    """Gives the member's key."""
    key, token, cluster_id = jose.generate_key(), token or server.join_token(autoApprove=True), f"{name}-id"
    statement = agent.JoinStatement(name=name, id=cluster_id, token_id=JoinTokenText.parse(token).id)
    with server.client() as http:
        proof = jose.sign(statement, key, agent.JOIN_TYPE)
        checked(http.post("/v1/agent/join", json={"token": token, "publicKey": jose.public_jwk(key), "proof": proof}))
        nonce = checked(http.get("/v1/agent/challenge")).json()["nonce"]
        proof = jose.sign(agent.SessionStatement(nonce=nonce, run=RUN), key, agent.SESSION_TYPE)
        session = checked(http.post("/v1/agent/session", json={"proof": proof})).json()
        http.headers["Authorization"] = f"Bearer {session['accessToken']}"
        report = agent.Report(
            id=cluster_id, run=RUN, epoch=session["epoch"], sequence=1, state=agent.ClusterState(**state)
        )
        checked(http.post("/v1/agent/report", json={"report": jose.sign(report, key, agent.REPORT_TYPE)}))
    return key
