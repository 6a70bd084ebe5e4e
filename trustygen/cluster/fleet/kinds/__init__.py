"""One module for each kind of cloud resource: its body, comparison, updates, and gcloud and Terraform forms.

To add a kind, subclass `model.Kind` in a module here, and list it in KINDS, or outside Compute Engine in
OPTIONAL_KINDS.
"""

from trustygen.cluster.fleet.kinds.account import ACCOUNT
from trustygen.cluster.fleet.kinds.address import ADDRESS
from trustygen.cluster.fleet.kinds.backend_service import BACKEND_SERVICE
from trustygen.cluster.fleet.kinds.disk import DISK
from trustygen.cluster.fleet.kinds.firewall import FIREWALL
from trustygen.cluster.fleet.kinds.forwarding_rule import FORWARDING_RULE
from trustygen.cluster.fleet.kinds.grant import GRANT
from trustygen.cluster.fleet.kinds.health_check import API_HEALTH_CHECK, HEALTH_CHECK
from trustygen.cluster.fleet.kinds.instance import INSTANCE
from trustygen.cluster.fleet.kinds.instance_group import INSTANCE_GROUP
from trustygen.cluster.fleet.kinds.managed_group import MANAGED_GROUP
from trustygen.cluster.fleet.kinds.network import NETWORK
from trustygen.cluster.fleet.kinds.router import ROUTER
from trustygen.cluster.fleet.kinds.secret import SECRET
from trustygen.cluster.fleet.kinds.subnet import SUBNET
from trustygen.cluster.fleet.kinds.template import TEMPLATE
from trustygen.cluster.fleet.model import Kind, OptionalKind

# In an order in which they can be created.
OPTIONAL_KINDS: tuple[OptionalKind, ...] = (ACCOUNT, GRANT, SECRET)
KINDS: tuple[Kind, ...] = (
    NETWORK,
    DISK,
    HEALTH_CHECK,
    SUBNET,
    FIREWALL,
    ROUTER,
    ADDRESS,
    TEMPLATE,
    INSTANCE,
    MANAGED_GROUP,
)
# Only a cluster that has, or has had, three masters is searched for these.
BALANCER_KINDS: tuple[Kind, ...] = (API_HEALTH_CHECK, INSTANCE_GROUP, BACKEND_SERVICE, FORWARDING_RULE)
