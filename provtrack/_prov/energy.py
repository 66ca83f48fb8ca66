"""The graph's node for a run's energy: one, however many devices and samples there were."""

from prov.constants import PROV_LOCATION
from prov.identifier import QualifiedName

from provtrack._format.derived import DeviceEnergy, Energy
from provtrack._prov.document import RunDocument, attributes


def add_energy(document: RunDocument, run: QualifiedName, energy: Energy) -> None:
    entity = document.id("energy")
    terms = attributes(
        "Energy",
        "energy",
        source=energy.source,
        complete=energy.complete,
        joules=energy.joules,
        measuredJoules=energy.measured_joules,
        estimatedJoules=energy.estimated_joules,
        carbonIntensityGramsPerKwh=energy.carbon_intensity_g_per_kwh,
        co2eGrams=energy.co2e_g,
        device=[_told(device) for device in energy.devices],
    )
    document.prov.entity(entity, [*terms, (PROV_LOCATION, "system/")])
    document.prov.generation(entity, run)


def _told(device: DeviceEnergy) -> str:
    name = f"{device.host} {device.device or device.kind}"
    if device.joules is None:
        return f"{name}: missing"
    return f"{name}: {device.joules:.3f} J {device.source}" + ", whole device" * device.whole_device
