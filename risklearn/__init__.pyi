from .api.analyses import Workers as Workers
from .api.analyses import compare as compare
from .api.analyses import fit as fit
from .api.analyses import fit_hierarchy as fit_hierarchy
from .api.analyses import replay as replay
from .api.analyses import simulate as simulate
from .api.inputs import InputError as InputError
from .api.inputs import load_protocol as load_protocol
from .api.models import Model as Model
from .api.models import Parameter as Parameter
from .api.pupil import write_pupil_report as write_pupil_report
from .api.reports import write_report as write_report
from .api.runs import run_task as run_task
from .api.studies import Study as Study
from .api.studies import load_study as load_study

__version__: str
