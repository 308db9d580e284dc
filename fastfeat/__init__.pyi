from fastfeat.audio.reading import Excerpt as Excerpt
from fastfeat.audio.reading import read_audio as read_audio
from fastfeat.audio.spectrograms import chroma as chroma
from fastfeat.audio.spectrograms import cqt as cqt
from fastfeat.audio.spectrograms import mel as mel
from fastfeat.audio.spectrograms import mfcc as mfcc
from fastfeat.audio.spectrograms import stft as stft
from fastfeat.cnn.estimator import PatternCNN as PatternCNN
from fastfeat.errors import AudioError as AudioError
from fastfeat.errors import AudioWarning as AudioWarning
from fastfeat.errors import DataError as DataError
from fastfeat.errors import FastfeatError as FastfeatError
from fastfeat.errors import ModelFileError as ModelFileError
from fastfeat.errors import SettingError as SettingError
from fastfeat.linear.svm import LinearSVM as LinearSVM
from fastfeat.model.estimators import AudioClassifier as AudioClassifier
from fastfeat.model.estimators import AudioEncoder as AudioEncoder
from fastfeat.model.model import Model as Model
from fastfeat.parallel.runner import Runner as Runner
from fastfeat.patches.encoder import PatchEncoder as PatchEncoder
from fastfeat.patches.functions import extract_patches as extract_patches
from fastfeat.patches.functions import nearest_centroid as nearest_centroid
from fastfeat.patches.functions import triangle as triangle
from fastfeat.patches.kmeans import KMeans as KMeans
from fastfeat.storage import load as load

__version__: str
