"""Which fields are left to a controller when the server has no entry of ours, as after we lose our last field."""

from trustygen.agent.addons.ownership import without_controllers_fields


def taken_by(manager, fields):
    return {"metadata": {"managedFields": [{"manager": manager, "operation": "Update", "fieldsV1": fields}]}}


def test_a_controllers_field_is_left_and_a_persons_is_not():
    wanted, fields = {"data": {"ca": "", "b": "ours"}}, {"f:data": {"f:ca": {}}}
    left = {"data": {"b": "ours"}}, ["data.ca to cainjector"]
    assert without_controllers_fields(wanted, taken_by("cainjector", fields)) == left
    assert without_controllers_fields(wanted, taken_by("kubectl-edit", fields)) == (wanted, [])


def test_an_item_stays_when_only_one_of_its_fields_is_taken():
    wanted = {"containers": [{"name": "web", "image": "web:1"}]}
    live = taken_by("updater", {"f:containers": {'k:{"name":"web"}': {"f:image": {}}}})
    assert without_controllers_fields(wanted, live)[0] == {"containers": [{"name": "web"}]}
