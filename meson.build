project(
  'lensolve', 'c', 'cython',
  version: files('src/lensolve/VERSION'),
  meson_version: '>=1.3',
  default_options: ['buildtype=release', 'c_std=c11'],
)

# Each topic is a .pyx file in src/lensolve/_kernels, compiled once for each instruction set.
topics = [
  'correlation',
  'factors',
  'records',
  'slabs',
  'stencil',
  'likelihood',
  'splines',
  'vectors',
  'descent',
  'resampling',
  'roughness',
  'splitting',
  'photometry',
]

py = import('python').find_installation(pure: false)
cc = meson.get_compiler('c')
kernels = 'src/lensolve/_kernels'
openmp = dependency('openmp', language: 'c', required: get_option('openmp'))

# Not -ffast-math: linking with it flushes subnormals in the whole process.
add_project_arguments(
  cc.get_supported_arguments('-ffp-contract=fast', '-fno-math-errno', '-fno-trapping-math'),
  language: 'c',
)
add_project_arguments(
  '-Xboundscheck=' + get_option('boundscheck').to_string('True', 'False'),
  '-Xwraparound=False,cdivision=True,initializedcheck=False,auto_pickle=False',
  '-I' + meson.current_source_dir() / kernels,
  language: 'cython',
)

targets = {'baseline': []}
if get_option('dispatch') and host_machine.cpu_family() == 'x86_64' and cc.links(
  'int main(void) { return __builtin_cpu_supports("avx512vl"); }',
  args: '-march=x86-64-v4',
  name: 'choice of instruction set at run time',
)
  add_project_arguments('-DLENSOLVE_X86_LEVELS', language: 'c')
  targets += {
    'v3': ['-march=x86-64-v3'],
    'v4': ['-march=x86-64-v4', '-mprefer-vector-width=512'],
  }
endif

modules = [['machine', 'machine', []]]
foreach topic : topics
  foreach target, flags : targets
    modules += [[topic + '_' + target, topic, flags]]
  endforeach
endforeach

foreach module : modules
  py.extension_module(
    module[0],
    kernels / module[1] + '.pyx',
    c_args: module[2],
    cython_args: ['--module-name', 'lensolve._kernels.' + module[0]],
    include_directories: kernels,
    dependencies: [openmp, cc.find_library('m', required: false)],
    subdir: 'lensolve/_kernels',
    install: true,
  )
endforeach

# Kernel sources, and what working in the tree leaves there, stay out of the wheel.
strays = run_command(
  py, '-c', '''
import pathlib, sys
for path in pathlib.Path(sys.argv[1]).rglob("*.*"):
    if path.suffix not in (".py", ".typed", ".npz"):
        print(path.relative_to(sys.argv[1]).as_posix())
''', meson.current_source_dir() / 'src/lensolve',
  check: true,
)
install_subdir(
  'src/lensolve',
  exclude_files: strays.stdout().splitlines(),
  install_dir: py.get_install_dir(),
  install_tag: 'python-runtime',
)
