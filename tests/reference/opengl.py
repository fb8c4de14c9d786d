"""Draws with real OpenGL, without a display, through Mesa's llvmpipe."""

import ctypes
import functools
import os

import numpy as np

VERTEX_SHADER = """#version 330 core
layout(location = 0) in vec4 position;
layout(location = 1) in vec3 vertex_color;
out vec3 color;
void main() { gl_Position = position; color = vertex_color; }
"""
FRAGMENT_SHADER = """#version 330 core
in vec3 color;
out vec4 pixel;
uniform %s image;
void main() { pixel = vec4(%s, 1.0); }
"""


@functools.cache
def connect():
    """Makes a context current on this thread, and returns PyOpenGL's GL module."""
    os.environ.update(
        PYOPENGL_PLATFORM="egl", EGL_PLATFORM="surfaceless", LIBGL_ALWAYS_SOFTWARE="1"
    )
    from OpenGL import EGL, GL

    display = EGL.eglGetDisplay(EGL.EGL_DEFAULT_DISPLAY)
    EGL.eglInitialize(display, None, None)
    EGL.eglBindAPI(EGL.EGL_OPENGL_API)
    wanted = (EGL.EGLint * 5)(
        EGL.EGL_SURFACE_TYPE,
        EGL.EGL_PBUFFER_BIT,
        EGL.EGL_RENDERABLE_TYPE,
        EGL.EGL_OPENGL_BIT,
        EGL.EGL_NONE,
    )
    config, count = EGL.EGLConfig(), EGL.EGLint()
    EGL.eglChooseConfig(display, wanted, ctypes.pointer(config), 1, ctypes.pointer(count))
    context = EGL.eglCreateContext(display, config, EGL.EGL_NO_CONTEXT, None)
    EGL.eglMakeCurrent(display, EGL.EGL_NO_SURFACE, EGL.EGL_NO_SURFACE, context)
    GL.glBindVertexArray(GL.glGenVertexArrays(1))
    GL.glEnable(GL.GL_DEPTH_TEST)
    return GL


@functools.cache
def _program(sampler, color):
    from OpenGL.GL import shaders

    return shaders.compileProgram(
        shaders.compileShader(VERTEX_SHADER, shaders.GL_VERTEX_SHADER),
        shaders.compileShader(FRAGMENT_SHADER % (sampler, color), shaders.GL_FRAGMENT_SHADER),
    )


class Renderer:
    """Draws three-channel float32 images of one size. Row 0 is the bottom, as OpenGL has it."""

    def __init__(self, height, width):
        gl = self.gl = connect()
        self.size = width, height
        self.framebuffer = gl.glGenFramebuffers(1)
        self.color, depth = gl.glGenTextures(2)
        self.buffers = gl.glGenBuffers(3)
        gl.glBindFramebuffer(gl.GL_FRAMEBUFFER, self.framebuffer)
        for texture, layout, attachment in (
            (depth, gl.GL_DEPTH_COMPONENT32F, gl.GL_DEPTH_ATTACHMENT),
            (self.color, gl.GL_RGBA32F, gl.GL_COLOR_ATTACHMENT0),
        ):
            gl.glBindTexture(gl.GL_TEXTURE_2D, texture)
            gl.glTexStorage2D(gl.GL_TEXTURE_2D, 1, layout, width, height)
            gl.glFramebufferTexture2D(gl.GL_FRAMEBUFFER, attachment, gl.GL_TEXTURE_2D, texture, 0)

    def draw(self, background, vertices, colors, faces, image=None, cube=False, bias=0):
        """With `image`, a texture object, the colours are points in it."""
        gl = self.gl
        read = f"texture(image, color.{'xyz' if cube else 'xy'}, {float(bias)}).rgb"
        gl.glUseProgram(
            _program("samplerCube" if cube else "sampler2D", read if image else "color")
        )
        gl.glBindFramebuffer(gl.GL_FRAMEBUFFER, self.framebuffer)
        gl.glViewport(0, 0, *self.size)
        faces = np.ascontiguousarray(faces, np.int32)
        gl.glBindBuffer(gl.GL_ELEMENT_ARRAY_BUFFER, self.buffers[2])
        gl.glBufferData(gl.GL_ELEMENT_ARRAY_BUFFER, faces, gl.GL_STATIC_DRAW)
        pixels = np.empty(background.shape, np.float32)
        for n, drawn in enumerate(pixels):
            gl.glBindTexture(gl.GL_TEXTURE_2D, self.color)
            behind = np.ascontiguousarray(background[n], np.float32)
            gl.glTexSubImage2D(
                gl.GL_TEXTURE_2D, 0, 0, 0, *self.size, gl.GL_RGB, gl.GL_FLOAT, behind
            )
            gl.glClear(gl.GL_DEPTH_BUFFER_BIT)
            for slot, values in enumerate((vertices[n], colors[n])):
                values = np.ascontiguousarray(values, np.float32)
                gl.glBindBuffer(gl.GL_ARRAY_BUFFER, self.buffers[slot])
                gl.glBufferData(gl.GL_ARRAY_BUFFER, values, gl.GL_STREAM_DRAW)
                gl.glEnableVertexAttribArray(slot)
                gl.glVertexAttribPointer(slot, values.shape[1], gl.GL_FLOAT, False, 0, None)
            gl.glBindTexture(gl.GL_TEXTURE_CUBE_MAP if cube else gl.GL_TEXTURE_2D, image or 0)
            gl.glDrawElements(gl.GL_TRIANGLES, faces.size, gl.GL_UNSIGNED_INT, None)
            gl.glReadPixels(0, 0, *self.size, gl.GL_RGB, gl.GL_FLOAT, drawn)
        return pixels


def rasterise(background, vertices, colors, faces, cull=None):
    """As diffops.rasterise, with row 0 at the top."""
    renderer = Renderer(*background.shape[1:3])
    gl = renderer.gl
    if cull:
        gl.glEnable(gl.GL_CULL_FACE)
        gl.glCullFace(gl.GL_BACK if cull == "back" else gl.GL_FRONT)
    pixels = renderer.draw(background[:, ::-1], vertices, colors, faces)[:, ::-1]
    gl.glDisable(gl.GL_CULL_FACE)
    return pixels


def texture(levels, vertices, uv, faces, height, width, filter, wrap="clamp", level_bias=0):
    """One textured mesh on black. Given only the base level, OpenGL makes the others.

    With levels of six faces, `uv` are directions.
    """
    renderer, cube = Renderer(height, width), levels[0].ndim == 4
    gl = renderer.gl
    target, image = gl.GL_TEXTURE_CUBE_MAP if cube else gl.GL_TEXTURE_2D, gl.glGenTextures(1)
    gl.glEnable(gl.GL_TEXTURE_CUBE_MAP_SEAMLESS)
    gl.glBindTexture(target, image)
    for i, level in enumerate(levels):
        for n, face in enumerate(level if cube else [level[::-1]]):
            to = gl.GL_TEXTURE_CUBE_MAP_POSITIVE_X + n if cube else target
            texels, size = np.ascontiguousarray(face, np.float32), face.shape[1::-1]
            gl.glTexImage2D(to, i, gl.GL_RGB32F, *size, 0, gl.GL_RGB, gl.GL_FLOAT, texels)
    if len(levels) == 1:
        gl.glGenerateMipmap(target)
    magnify = gl.GL_NEAREST if filter == "nearest" else gl.GL_LINEAR
    edge = {
        "repeat": gl.GL_REPEAT,
        "clamp": gl.GL_CLAMP_TO_EDGE,
        "mirror": gl.GL_MIRRORED_REPEAT,
        "zero": gl.GL_CLAMP_TO_BORDER,
    }[wrap]
    for name, value in (
        (gl.GL_TEXTURE_MAG_FILTER, magnify),
        (gl.GL_TEXTURE_MIN_FILTER, gl.GL_LINEAR_MIPMAP_LINEAR if filter == "mipmap" else magnify),
        (gl.GL_TEXTURE_WRAP_S, edge),
        (gl.GL_TEXTURE_WRAP_T, edge),
    ):
        gl.glTexParameteri(target, name, value)
    black = np.zeros((1, height, width, 3))
    return renderer.draw(black, [vertices], [uv], faces, image, cube, level_bias)[0, ::-1]
