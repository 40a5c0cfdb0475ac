# MOVED
from lamina.viewer.encoding import Encoded as Encoded
from lamina.viewer.encoding import encode as encode
from lamina.viewer.encoding import encode_labels as encode_labels
