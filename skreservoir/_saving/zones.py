"""Time zones by name, since their classes differ between versions of pandas."""

from datetime import tzinfo


def zone_name(zone: tzinfo | None) -> str | None:
    """The text from which pandas makes the same zone."""
    if zone is None:
        return None
    if path := getattr(zone, "_filename", None):  # dateutil
        return "dateutil/" + path.rpartition("zoneinfo/")[2]
    if name := getattr(zone, "key", None) or getattr(zone, "zone", None):  # zoneinfo, pytz
        return str(name)
    offset = zone.utcoffset(None)
    if offset is None:
        if repr(zone) == "tzlocal()":
            return repr(zone)
        raise ValueError(f"The time zone {zone!r} has no name. Use tz_convert to a named one.")
    hours, minutes = divmod(round(abs(offset.total_seconds()) / 60), 60)
    return f"UTC{'-' if offset.days < 0 else '+'}{hours:02}:{minutes:02}" if offset else "UTC"
