"""An ordinary use of each public name of the real writers, for `board_programs.evaluate`.

The `result` of one must equal the real library's. One that uses `tag` must record under that name.
"""

_MODULE = "importlib.import_module(library.__name__ + '.{}')"
_SCALAR = "importlib.import_module('torch.utils.tensorboard.summary').scalar(tag, 1)"
_EVENT = "importlib.import_module('tensorboard.compat.proto.event_pb2').Event"
# A real FileWriter takes only its own library's messages.
_SUMMARY = f"""
module = {_MODULE.format("summary")}
summary = {_SCALAR} if 'provtrack' in library.__name__ else module.scalar(tag, 1)
Event = getattr({_MODULE.format("writer")}, 'Event', {_EVENT})
"""
_GLOBAL = "shared = library.GlobalSummaryWriter('shared'); {}; shared.close()"
_ATTRIBUTES = ["log_dir", "logdir", "purge_step", "max_queue", "flush_secs", "filename_suffix"]
_ATTRIBUTES += ["kwargs", "default_bins"]

_WRITER = {
    **{name: f"result = writer.{name}" for name in _ATTRIBUTES},
    "add_audio": "writer.add_audio(tag, np.zeros(8))",
    "add_embedding": "writer.add_embedding(np.eye(2), ['a', 'b'], torch.ones(2, 3, 2, 2), tag=tag)",
    "add_figure": "writer.add_figure(tag, figure())",
    "add_graph": "writer.add_graph(torch.nn.Linear(2, 1), torch.ones(2))",
    "add_histogram": "writer.add_histogram(tag, np.arange(3))",
    "add_histogram_raw": "writer.add_histogram_raw(tag, 0, 2, 3, 4, 6, [1, 2], [1, 2])",
    "add_hparams": "writer.add_hparams({tag: 1}, {})",
    "add_image": "writer.add_image(tag, np.ones((3, 2, 2)))",
    "add_image_with_boxes": "writer.add_image_with_boxes(tag, np.ones((3, 5, 5)), np.ones((1, 4)))",
    "add_images": "writer.add_images(tag, np.ones((2, 3, 2, 2)))",
    "add_mesh": "writer.add_mesh(tag, torch.ones(1, 2, 3))",
    "add_onnx_graph": "open(tag, 'w').close(); writer.add_onnx_graph(onnx_model_file=tag)",
    "add_openvino_graph": "open(tag, 'w').close(); writer.add_openvino_graph(tag)",
    "add_pr_curve": "writer.add_pr_curve(tag, np.array([0, 1]), np.array([0.2, 0.7]))",
    "add_pr_curve_raw": "writer.add_pr_curve_raw(tag, *np.ones((6, 2)), num_thresholds=2)",
    "add_scalar": "writer.add_scalar(tag, 1)",
    "add_scalars": "writer.add_scalars(tag, {'a': 1}, 2, 1e9)",
    "add_tensor": "writer.add_tensor(tag, torch.ones(2))",
    "add_text": "writer.add_text(tag, 'hello')",
    "all_writers": "result = writer.all_writers['logs'].get_logdir()",
    "scalar_dict": "writer.add_scalars(tag, {'a': 0.5}, 3, 2e9); result = dict(writer.scalar_dict)",
    "export_scalars_to_json": "writer.export_scalars_to_json('all.json')\n"
    "with open('all.json') as file: result = importlib.import_module('json').load(file)\n"
    "result = result, dict(writer.scalar_dict)",
    "file_writer": "result = writer.file_writer.get_logdir()",
    "flush": "result = writer.flush()",
    "get_logdir": "result = writer.get_logdir()",
    "use_metadata": "with writer.use_metadata(global_step=3) as inner: inner.add_scalar(tag, 1)",
    "close": "other = library.SummaryWriter('other'); result = other.close(), other.all_writers",
}
_FILE_WRITER = {
    "add_event": _SUMMARY + "writer.file_writer.add_event(Event(summary=summary), 1)",
    "add_summary": _SUMMARY + "writer.file_writer.add_summary(summary, 1)",
    "close": "result = library.FileWriter('own').close()",
    "flush": "result = writer.file_writer.flush()",
    "get_logdir": "own = library.FileWriter('own'); result = own.get_logdir(); own.close()",
    "reopen": "own = library.FileWriter('own'); own.close(); own.reopen(); own.close()",
    "use_metadata": "with writer.file_writer.use_metadata(walltime=1): writer.add_scalar(tag, 1)",
}
_GLOBAL_WRITER = {
    "add_image": "shared.add_image(tag, np.ones((3, 2, 2)))",
    "add_scalar": "shared.add_scalar(tag, 1)",
    "add_text": "shared.add_text(tag, 'hello')",
    "close": "result = shared.close()",
    "file_writer": "result = shared.file_writer.get_logdir()",
    "getSummaryWriter": "result = shared.getSummaryWriter() is shared.getSummaryWriter()",
}
WORKS = {
    "SummaryWriter": "result = isinstance(writer, library.SummaryWriter)",
    "FileWriter": "result = isinstance(writer.file_writer, library.FileWriter)",
    "GlobalSummaryWriter": _GLOBAL.format("result = shared.smw.logdir"),
    "writer": f"result = {_MODULE.format('writer')}.SummaryWriter is library.SummaryWriter",
    "global_writer": f"result = {_MODULE.format('global_writer')}.GlobalSummaryWriter.__name__",
    "summary.hparams": f"for summary in {_MODULE.format('summary')}.hparams({{tag: 1}}, {{}}):\n"
    "    writer.file_writer.add_summary(summary)",
    **{f"SummaryWriter.{name}": source for name, source in _WRITER.items()},
    **{f"FileWriter.{name}": source for name, source in _FILE_WRITER.items()},
    **{f"GlobalSummaryWriter.{name}": _GLOBAL.format(use) for name, use in _GLOBAL_WRITER.items()},
}
# The real ones need soundfile, onnx or a real model's file. torch's `reopen` always fails.
ONLY_OURS = {f"SummaryWriter.add_{name}" for name in ("audio", "onnx_graph", "openvino_graph")}
ONLY_OURS.add("FileWriter.reopen")

_FUNCTIONS = {
    "comet_utils": "CometLogger({}).end()",
    "crc32c": "crc32c(b'')",
    "embedding": "make_tsv([], 'logs')",
    "event_file_writer": "EventFileWriter('logs').close()",
    "onnx_graph": "load_onnx_graph('model.onnx')",
    "openvino_graph": "load_openvino_graph('model.xml')",
    "proto": "summary_pb2.Summary(value=[]).value.add(tag='x')",
    "record_writer": "RecordWriter('records').write(b'')",
    "torchvis": "TorchVis('tensorboard').add_scalar('x', 1)",
    "utils": "figure_to_image(None).transpose(1, 2, 0)",
    "visdom_writer": "VisdomWriter().add_scalar('x', 1)",
    "x2num": "make_np(1).squeeze()",
}
UNSUPPORTED = {
    "SummaryWriter.add_video": "writer.add_video('clip', torch.ones(1, 1, 3, 2, 2))",
    "SummaryWriter.add_custom_scalars": "writer.add_custom_scalars({})",
    **{
        f"SummaryWriter.add_custom_scalars_{chart}": f"writer.add_custom_scalars_{chart}([*'abc'])"
        for chart in ("marginchart", "multilinechart")
    },
    "FileWriter.add_graph": "writer.file_writer.add_graph(None)",
    "FileWriter.add_onnx_graph": "writer.file_writer.add_onnx_graph(None)",
    "FileWriter.add_openvino_graph": "writer.file_writer.add_openvino_graph(None)",
    "FileWriter.event_writer": "writer.file_writer.event_writer.flush()",
    "RecordWriter": "library.RecordWriter('records').write(b'')",
    "TorchVis": "library.TorchVis('tensorboard').add_scalar('x', 1)",
    "summary": "writer.file_writer.add_summary(library.summary.scalar('x', 1))",
    **{name: f"{_MODULE.format(name)}.{use}" for name, use in _FUNCTIONS.items()},
}
