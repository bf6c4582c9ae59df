"""A simulated member's side of the exchange of services."""

from registry.cli.main import run
from registry.schema import jose
from registry.schema import service_exchange as exchange
from registry.schema.base import timestamp
from testbed.http import checked

HTTP = {"name": "http", "port": 80}


def slice_of(*addresses, port=80, **fields):
    endpoints = [each if isinstance(each, dict) else {"address": each} for each in addresses]
    return {"ports": [{"port": port, "target": 8080}], "endpoints": endpoints, **fields}


class Publisher:
    def __init__(self, api, name, member=None, **token):
        self.api = api
        self.member = member or api.join(name, **token)
        self.http = self.member.http
        self.sequence = 0

    def export_of(self, age=0, **fields):
        return {"ports": [HTTP], "createdAt": timestamp(self.api.clock.now() - age), **fields}

    def signed(self, exports=None, slices=None, key=None, **fields):
        member = self.member
        order = {"id": member.id, "run": member.run, "epoch": member.epoch, "sequence": self.sequence + 1}
        publication = exchange.Publication(exports=exports or {}, slices=slices or {}, **order | fields)
        return {"publication": jose.sign(publication, key or member.key, exchange.PUBLICATION_TYPE)}

    def send(self, body):
        response = self.http.post(exchange.EXPORTS_PATH, json=body)
        self.sequence += response.is_success
        return response

    def publish(self, exports=None, slices=None):
        """Gives what was refused."""
        return checked(self.send(self.signed(exports, slices))).json()["refused"]

    def export(self, key, *addresses, **fields):
        slices = {f"{key}/one": slice_of(*addresses)} if addresses else {}
        assert self.publish({key: self.export_of(**fields)}, slices) == {}

    def restart(self):
        self.member.open()
        self.sequence = 0

    def inventory(self):
        return checked(self.http.get(exchange.EXPORTS_PATH)).json()

    def imports(self, **params):
        return checked(self.http.get(exchange.IMPORTS_PATH, params=params)).json()

    def poll(self, since, wait=0):
        return self.http.get(exchange.IMPORT_CHANGES_PATH, params={"since": since, "waitSeconds": wait})

    def changes(self, since, wait=0):
        return checked(self.poll(since, wait)).json()


def services(http, **params):
    items = checked(http.get("/v1/services", params=params)).json()["items"]
    return {f"{each['clusterSet']}/{each['namespace']}/{each['name']}": each for each in items}


def service(api, key="shop/cart"):
    return services(api.http).get(f"default/{key}")


def back_up(api, file):
    assert run(["backup", str(file), f"--data-dir={api.settings.data_dir}"]) == 0


def restore(api, file):
    assert run(["restore", str(file), f"--data-dir={api.settings.data_dir}", "--force"]) == 0


def keep_up(api):
    api.on_loop(api.registry.export_controller.check)
