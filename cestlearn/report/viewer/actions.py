"""What the buttons for regions do. Each function returns a note for the user, or ""."""

from cestlearn.core.errors import InputError
from cestlearn.report.viewer import label_files
from cestlearn.report.viewer.session import Session, Tool

STORED_LABELS = "the labels that came with the maps"
SLICE_TARGETS = ("the next slice", "the previous slice", "all slices")
TIME_TARGETS = ("the next time point", "all later time points", "all time points")
NEXT_SUBJECT = "the next subject"


def add(session: Session) -> str:
    """Start a region, and take up a tool that draws."""
    session.region, session.erases = session.drawing.add(), False
    if session.tool not in (Tool.POLYGON, Tool.CIRCLE):
        session.tool = Tool.POLYGON
    return ""


def rename(session: Session, name: str) -> str:
    """Name the active region, or start one with this name if none is active."""
    if session.region is None:
        session.region = session.drawing.add(name.strip())
    else:
        session.drawing.rename(session.region, name)
    return ""


def delete(session: Session) -> str:
    """Remove the active region."""
    name = session.drawing.names[session.active]
    session.drawing.delete(session.active)
    return f"{name} is deleted. Undo brings it back."


def undo(session: Session) -> str:
    """Take back the last click of an unfinished shape, or else the last change."""
    if session.points:
        session.points.pop()
    else:
        session.drawing.undo()
    return ""


def move(session: Session, right: int, up: int) -> str:
    """Shift the active region by whole voxels."""
    session.drawing.move(session.active, right, up, session.times)
    return ""


def mirror(session: Session) -> str:
    """Mirror the active region about the midline."""
    drawing = session.drawing
    twin, left_out = drawing.mirror(session.active, session.time, session.times)
    note = f"{drawing.names[twin]} is the mirror image about the dashed line. Check that line."
    if outside := int((~session.point.mask[drawing.voxels(twin, session.time)]).sum()):
        note += f" {outside} of its voxels lie outside the mask."
    if left_out:
        note += f" {left_out} are left out, since {drawing.names[session.active]} crosses the line."
    return f"{note} {session.overlap_note(twin)}".strip()


def copy_targets(session: Session) -> list[str]:
    """Return the places that a region of this subject can be copied to."""
    slices = SLICE_TARGETS if session.planes.n_slices > 1 else ()
    times = TIME_TARGETS if len(session.subject.time_points) > 1 else ()
    return [*slices, *times, *([NEXT_SUBJECT] if len(session.subjects) > 1 else [])]


def copy(session: Session, target: str) -> str:
    """Copy the active region to one of `copy_targets`. To a single one, the view goes along."""
    if target == NEXT_SUBJECT:
        return _copy_to_next_subject(session)
    drawing, index, time = session.drawing, session.index, session.time
    slices, times = range(session.planes.n_slices), range(len(session.subject.time_points))
    choices = (slices[index + 1 :][:1], slices[:index][-1:], slices)
    choices_in_time = (times[time + 1 :][:1], times[time + 1 :], times)
    places = (*choices, *choices_in_time)[(*SLICE_TARGETS, *TIME_TARGETS).index(target)]
    if not places:
        raise InputError(f"the region cannot be copied to {target}, since the scan ends here.")
    if target in SLICE_TARGETS:
        drawing.copy_slice(session.active, index, places, session.times)
        session.show_slice(places[0] if len(places) == 1 else index)
    else:
        drawing.copy_time(session.active, time, places)
        session.time = places[0] if len(places) == 1 else time
    note = f"{drawing.names[session.active]} is copied to {target}."
    return f"{note} {session.overlap_note(session.active)}".strip()


def _copy_to_next_subject(session: Session) -> str:
    """Copy by the place in the picture, since the positions of two sessions do not compare."""
    titles, source = list(session.subjects), session.drawing
    name, mask = source.names[session.active], source.labels[session.time] == session.active
    later = titles[titles.index(session.subject.title) + 1 :]
    if not later:
        raise InputError("this is the last subject, so there is none to copy the region to.")
    target = session.workspace.drawing(session.subjects[later[0]])
    if target.labels.shape[1:] != mask.shape:
        raise InputError(f"the images of {later[0]} have another size. Draw its region anew.")
    number = target.take(name, mask)
    session.show_subject(later[0])
    session.region = number
    note = f"{name} is copied to the same place in the picture of {later[0]}. Check it, and save."
    return f"{note} {session.overlap_note(number)}".strip()


def openable(session: Session) -> list[str]:
    """Return the label maps that `open_labels` takes."""
    stored = [STORED_LABELS] if any(p.labels for p in session.subject.time_points) else []
    return [*stored, *label_files.saved_maps(session.workspace.regions_folder(session.subject))]


def open_labels(session: Session, name: str) -> str:
    """Replace the regions by those of a label map, which may be another subject's."""
    steps = []
    if name == STORED_LABELS:
        label_files.load_stored(session.drawing)
    else:
        folder = session.workspace.regions_folder(session.subject)
        if not (path := label_files.saved_maps(folder).get(name)):
            raise InputError(f"{folder} no longer holds {name}. Choose another label map.")
        steps = label_files.load(session.drawing, path)
    session.region = None
    return ". ".join([f"Opened {name}", *steps, "Undo brings the earlier regions back."])


def save(session: Session, name: str, replace: bool = False) -> str:
    """Save the regions under a file name, in the subject's folder for regions."""
    path = label_files.label_path(session.workspace.regions_folder(session.subject), name)
    try:
        label_files.save(session.drawing, path, replace)
    except OSError as error:
        raise InputError(
            f"{path} cannot be written ({error.strerror}). The regions are still here, so mend "
            "that and save again. To save in another folder, start the viewer with --out."
        ) from error
    return f"Saved {path}. Give it to cestlearn fit as --labels."
