"""Tells a host's back-end NICs, the rails, from its front-end, storage and spare ones.

Names and their order play no part, except that the site's NCCL_IB_HCA decides between NICs that
look the same. A NIC whose link is down, or that has no RDMA driver, takes part like any other: it
is a broken rail, and no other NIC may take its place unnoticed.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from ..variables import selects_nic
from .probe import NIC_DRIVERS, HostFacts, PciDevice, RdmaNic

# Broadcom Thor2, Pensando Pollara and ConnectX-7, each followed by its virtual function.
_RAIL_MODELS = {
    ("14e4", "1760"),
    ("14e4", "1819"),
    ("1dd8", "1002"),
    ("1dd8", "1003"),
    ("15b3", "1021"),
    ("15b3", "101e"),
}
_MIN_RAIL_MBPS = 100_000


@dataclass
class Rails:
    nics: list[RdmaNic] = field(default_factory=list)
    # Rails that have no RDMA device.
    undriven: list[PciDevice] = field(default_factory=list)
    # NICs that were left out, though nothing tells them from a rail for certain.
    doubtful: list[str] = field(default_factory=list)


@dataclass(eq=False)
class _Card:
    """The PCI functions of one NIC: one for each port."""

    functions: list[PciDevice] = field(default_factory=list)
    nics: list[RdmaNic] = field(default_factory=list)
    is_front_end: bool = False
    is_listed_by_site: bool = False

    @property
    def pci(self) -> PciDevice:
        return self.functions[0]

    @property
    def model(self) -> tuple[str, str]:
        return self.pci.vendor, self.pci.device

    @property
    def rate(self) -> float:
        return max((nic.rate_gbps for nic in self.nics if nic.active), default=0)

    @property
    def is_configured(self) -> bool:
        return any(
            nic.active and (nic.has_routed_gid or nic.link_layer == "InfiniBand")
            for nic in self.nics
        )

    @property
    def slot(self) -> tuple[str, ...]:
        """The ports that lead to it below the root port, without their bus numbers."""
        return tuple(step[-4:] for step in self.pci.ancestors[2:])


@dataclass
class _Group:
    """The GPUs below one root port, or in a whole host that hides them, and the cards there."""

    gpus: int
    cards: list[_Card]


def find_rails(facts: HostFacts) -> Rails:
    cards = _cards(facts)
    groups = _by_root_port(cards, facts.gpus) or _whole_host(cards, facts.gpus)
    chosen, doubtful = _choose_cards(groups)
    nics = _without_idle_ports([nic for card in chosen for nic in card.nics], len(chosen))
    return Rails(
        nics=[nic for nic in facts.rdma_nics if nic in nics],
        undriven=[card.pci for card in chosen if not card.nics],
        doubtful=[card.nics[0].name if card.nics else card.pci.address for card in doubtful],
    )


def _cards(facts: HostFacts) -> list[_Card]:
    driven = {nic.pci.address for nic in facts.rdma_nics}
    speeds = {interface.name: interface.speed_mbps for interface in facts.interfaces}
    cards: dict[str, _Card] = defaultdict(_Card)
    listed = facts.site.env.get("NCCL_IB_HCA")

    def add(pci: PciDevice, nic: RdmaNic | None) -> None:
        # A virtual function whose physical one is here too is only a slice of that.
        if pci.vendor not in NIC_DRIVERS or pci.physical_function in driven:
            return
        card = cards[pci.address.rpartition(".")[0] or (nic.name if nic else "")]
        card.functions.append(pci)
        card.nics += [nic] if nic else []
        card.is_front_end |= _has_default_route(nic.netdev if nic else pci.netdev, facts)
        card.is_listed_by_site |= bool(nic and listed and selects_nic(listed.value, nic.name))

    for nic in facts.rdma_nics:
        add(nic.pci, nic)
    for pci in facts.network_cards:
        is_slow = (speeds.get(pci.netdev) or _MIN_RAIL_MBPS) < _MIN_RAIL_MBPS
        if pci.address not in driven and not is_slow and not pci.physical_function:
            add(pci, None)
    # Without an RDMA device, only its model or its number shows that a card is there for RDMA.
    counts = Counter(card.model for card in cards.values())
    return [
        card
        for card in cards.values()
        if card.nics or card.model in _RAIL_MODELS or counts[card.model] >= max(len(facts.gpus), 2)
    ]


def _has_default_route(netdev: str, facts: HostFacts) -> bool:
    by_name = {interface.name: interface for interface in facts.interfaces}
    names = [netdev]
    for name in names:  # grows as it climbs through bonds and VLANs
        if name in by_name:
            names.extend(upper for upper in by_name[name].uppers if upper not in names)
    return any(by_name[name].default_route for name in names if name in by_name)


def _by_root_port(cards: list[_Card], gpus: list[PciDevice]) -> list[_Group]:
    ports = Counter(tuple(gpu.ancestors[:2]) for gpu in gpus if len(gpu.ancestors) > 1)
    beside = [card for card in cards if tuple(card.pci.ancestors[:2]) in ports]
    # Where each GPU has just one NIC, a default route through one of them does not rule it out.
    one_each = len(beside) == len(gpus) and len({card.model for card in beside}) == 1
    if not one_each:
        back_end = [card for card in beside if not card.is_front_end]
        beside = back_end or [card for card in beside if card.nics]
    if not beside:
        return []
    return [
        _Group(count, [card for card in beside if tuple(card.pci.ancestors[:2]) == port])
        for port, count in ports.items()
    ]


def _whole_host(cards: list[_Card], gpus: list[PciDevice]) -> list[_Group]:
    """Virtual machines and some boards hide the switches, so weaker signs have to do."""
    cards = [card for card in cards if not card.is_front_end]
    counts = Counter(card.model for card in cards)
    live = {card.model for card in cards if card.rate}

    def is_fabric(model: tuple[str, str]) -> bool:
        """A spare card with no cable is none."""
        half = min(max(len(gpus) // 2, 2), len(gpus))
        enough = half if model in _RAIL_MODELS else len(gpus)
        return model in live or counts[model] >= max(enough, 1)

    cards = [card for card in cards if is_fabric(card.model)]
    bridges = {gpu.ancestors[0] for gpu in gpus if gpu.ancestors}
    near = [card for card in cards if bridges & set(card.pci.ancestors[:1])]
    if near:
        cards = near + [
            card
            for card in cards
            if counts[card.model] >= len(gpus) and card.model not in {each.model for each in near}
        ]
    return [_Group(max(len(gpus), 1), cards)]


def _choose_cards(groups: list[_Group]) -> tuple[list[_Card], list[_Card]]:
    """The same number of cards for each GPU, usually one, and those left out on a guess."""
    groups = _of_one_model(groups)
    cards = [card for group in groups for card in group.cards]
    if not cards:
        return [], []
    usual_ports = Counter(len(card.functions) for card in cards).most_common(1)[0][0]
    top_rate = max(card.rate for card in cards)
    slots = {
        card.slot for group in groups if len(group.cards) <= group.gpus for card in group.cards
    }

    def differences(card: _Card) -> tuple[bool, bool, bool]:
        return (
            len(slots) == 1 and card.slot not in slots,
            len(card.functions) != usual_ports,
            0 < card.rate < top_rate,
        )

    def standing(card: _Card) -> tuple[bool, ...]:
        return (*differences(card), not card.is_listed_by_site)

    alike = [sum(not any(differences(card)) for card in group.cards) for group in groups]
    per_gpu = max(min(count // group.gpus for count, group in zip(alike, groups)), 1)
    chosen, doubtful = [], []
    for group in groups:
        ranked = sorted(
            group.cards,
            key=lambda card: (
                standing(card),
                not card.rate,
                not card.is_configured,
                card.pci.address,
            ),
        )
        taken, left = ranked[: group.gpus * per_gpu], ranked[group.gpus * per_gpu :]
        chosen += taken
        doubtful += [card for card in left if standing(card) == standing(taken[-1])]
    return chosen, doubtful


def _of_one_model(groups: list[_Group]) -> list[_Group]:
    """The model that serves the most GPUs, and of several such, the one that is set up."""

    def of(model: tuple[str, str]) -> list[_Group]:
        return [_Group(g.gpus, [card for card in g.cards if card.model == model]) for g in groups]

    def merit(model: tuple[str, str]) -> tuple[int, float, int]:
        own = of(model)
        served = sum(min(len(group.cards), group.gpus) for group in own)
        speed = max(card.rate for group in own for card in group.cards)
        ready = sum(min(sum(card.is_configured for card in g.cards), g.gpus) for g in own)
        return served, speed, ready

    models = sorted({card.model for group in groups for card in group.cards})
    return of(max(models, key=merit)) if models else []


def _without_idle_ports(nics: list[RdmaNic], card_count: int) -> list[RdmaNic]:
    """A second port that is down, or slower, on every card was never meant as a rail."""
    by_port = defaultdict(list)
    for nic in nics:
        by_port[nic.pci.address[-1:]].append(nic.rate_gbps if nic.active else 0)
    top_rate = max((max(rates) for rates in by_port.values()), default=0)
    idle = {
        port
        for port, rates in by_port.items()
        if len(rates) == card_count and max(rates) < top_rate
    }
    return [nic for nic in nics if nic.pci.address[-1:] not in idle]
