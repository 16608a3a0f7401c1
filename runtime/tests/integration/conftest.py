import npu_ops_hypot  # noqa: F401
import npu_ops_oneslike  # noqa: F401
import npu_ops_sqrt  # noqa: F401
import npu_ops_truedivide  # noqa: F401
import npu_ops_xlogy  # noqa: F401
