"""Every function of CANN's that the stand-in answers."""

from tests.devices.stand_ins.ascend import aclnn, aclop, runtime, values

find = (runtime.FUNCTIONS | values.FUNCTIONS | aclnn.FUNCTIONS | aclop.FUNCTIONS).get
