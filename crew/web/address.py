"""The policy for which IP addresses a fetch may connect to."""

from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

_GLOBAL_UNICAST = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")

# Not publicly routable, although some supported Python versions report them as global.
_RESERVED_NETWORKS = (
    ip_network("192.0.0.0/24"),  # protocol assignments, with Oracle Cloud's metadata service
    ip_network("192.88.99.0/24"),  # 6to4 relays
    ip_network("168.63.129.16/32"),  # Azure's host agent
    ip_network("2001::/23"),  # protocol assignments, with Teredo tunnels
    ip_network("2002::/16"),  # 6to4 tunnels
    ip_network("3fff::/20"),  # documentation
)


def is_public(address: str) -> bool:
    """Return whether `address` is a public unicast IP address in standard notation."""
    try:
        ip = ip_address(address)
    except ValueError:
        return False
    if isinstance(ip, IPv6Address):
        if ip.ipv4_mapped or ip in _NAT64:  # both embed an IPv4 address in their last four bytes
            ip = IPv4Address(ip.packed[-4:])
        elif ip not in _GLOBAL_UNICAST:
            return False
    return ip.is_global and not ip.is_multicast and not any(ip in network for network in _RESERVED_NETWORKS)
